#include "checker/importers/account/messages.hpp"

#include <algorithm>
#include <array>

namespace shardcheck::traces {
namespace {

struct Phrase {
  std::string_view words;
  Symptom symptom;
  bool needs_distributed = false;
};

// The first that a message holds decides.
constexpr Phrase phrases[]{{"uncorrectable ECC", Symptom::gpu_fault},
                           {"uncorrectable NVLink", Symptom::gpu_fault},
                           {"HW Exception by GPU", Symptom::gpu_fault},
                           {"fallen off the bus", Symptom::gpu_fault},
                           {"busy or unavailable", Symptom::gpu_fault},
                           {"system not yet initialized", Symptom::gpu_fault},

                           {"running low on memory", Symptom::host_memory},
                           {"can't allocate memory", Symptom::host_memory},
                           {"Out of memory: Killed process", Symptom::host_memory},
                           {"CUDA out of memory", Symptom::gpu_memory},
                           {"HIP out of memory", Symptom::gpu_memory},
                           {"error: out of memory", Symptom::gpu_memory},
                           {"'out of memory'", Symptom::gpu_memory},
                           {"OutOfMemoryError", Symptom::gpu_memory},
                           {"_STATUS_ALLOC_FAILED", Symptom::gpu_memory},
                           {"MemoryError", Symptom::host_memory},
                           {"std::bad_alloc", Symptom::host_memory},
                           {"Cannot allocate memory", Symptom::host_memory},

                           {"CUDA error", Symptom::cuda_error},
                           {"HIP error", Symptom::cuda_error},
                           {"Cuda failure", Symptom::cuda_error},
                           {"unhandled cuda error", Symptom::cuda_error},
                           {"cuDNN error", Symptom::cuda_error},
                           {"Memory access fault by GPU", Symptom::cuda_error},
                           {"NVRM: Xid", Symptom::cuda_error},

                           {"Detected mismatch between collectives", Symptom::mismatch},
                           {"op.preamble.length <= op.nbytes", Symptom::mismatch},
                           {"message truncated : receiving", Symptom::mismatch},
                           {"collective mismatch error", Symptom::mismatch},
                           {"SignalException", Symptom::ended},
                           {"KeyboardInterrupt", Symptom::ended},
                           {"killed by signal: Terminated", Symptom::ended},
                           {"RendezvousClosedError", Symptom::ended},
                           {"ChildFailedError", Symptom::job_failed},
                           {"ProcessExitedException", Symptom::job_failed},
                           {"ProcessRaisedException", Symptom::job_failed},
                           {"ActorDiedError", Symptom::job_failed},
                           {"RayActorError", Symptom::job_failed},

                           {"collective operation timeout", Symptom::timeout},
                           {"collective timeout from ", Symptom::timeout},
                           {"watchdog got stuck", Symptom::stuck_watchdog},
                           {"watchdog hang", Symptom::stuck_watchdog},
                           {"Heartbeat monitor timed out", Symptom::stuck_watchdog},
                           {"retrieving ncclUniqueId", Symptom::unique_id},
                           {"pass monitoredBarrier", Symptom::monitored_barrier},
                           {"reached monitoredBarrier", Symptom::monitored_barrier},
                           {"out in monitoredBarrier", Symptom::monitored_barrier},
                           {"Monitored Barrier encountered error", Symptom::monitored_barrier},
                           {"Got completion from peer", Symptom::link_error},
                           {"Got completion with error", Symptom::link_error},
                           {"client socket has timed out", Symptom::unreachable},
                           {"failed to connect to any network address", Symptom::unreachable},
                           {"client failed to connect/validate", Symptom::unreachable},
                           {"No route to host", Symptom::unreachable, true},
                           {"Network is unreachable", Symptom::unreachable, true},
                           {"Connection timed out", Symptom::unreachable, true},
                           {"timed out connecting", Symptom::unreachable, true},
                           {"Connection closed", Symptom::lost_peer, true},
                           {"Connection reset", Symptom::lost_peer, true},
                           {"Connection refused", Symptom::lost_peer, true},
                           {"connection abort", Symptom::lost_peer, true},
                           {"Broken pipe", Symptom::lost_peer, true},
                           {"ailed to recv, got 0 bytes", Symptom::lost_peer},
                           {"Socket recv failed", Symptom::lost_peer},
                           {"remote process exit", Symptom::lost_peer},
                           {"ncclRemoteError", Symptom::lost_peer},
                           {"communicator was aborted", Symptom::lost_peer},
                           {"RendezvousConnectionError", Symptom::lost_peer},
                           {"connectFullMesh failed", Symptom::unreachable},

                           {"waiting for clients", Symptom::rendezvous},
                           {"RendezvousTimeoutError", Symptom::rendezvous},
                           {"in store based barrier", Symptom::rendezvous},
                           {"wait timeout after", Symptom::rendezvous, true},
                           {"Wait timeout", Symptom::rendezvous, true},
                           {"Socket Timeout", Symptom::rendezvous, true},
                           {"Timed out waiting", Symptom::timeout, true},
                           {"Application timeout caused pair closure", Symptom::timeout},
                           {"Operation timed out", Symptom::timeout, true}};

struct SignalNames {
  int number;
  std::string_view name;
  std::string_view description;  // As strsignal, the shell and Slurm give it.
};

constexpr std::array<SignalNames, 10> signal_names{{{1, "SIGHUP", "Hangup"},
                                                    {2, "SIGINT", "Interrupt"},
                                                    {4, "SIGILL", "Illegal instruction"},
                                                    {6, "SIGABRT", "Aborted"},
                                                    {7, "SIGBUS", "Bus error"},
                                                    {8, "SIGFPE", "Floating point exception"},
                                                    {9, "SIGKILL", "Killed"},
                                                    {11, "SIGSEGV", "Segmentation fault"},
                                                    {13, "SIGPIPE", "Broken pipe"},
                                                    {15, "SIGTERM", "Terminated"}}};

// NCCL writes `peer 10.0.0.2<4100>`, gloo `peer [10.0.0.2]:4100`, and the store `to (node2,
// 29500)`.
std::string peer_in(std::string_view message) {
  constexpr size_t longest = 255;
  for (size_t at = message.find('<'); at != nowhere; at = message.find('<', at + 1)) {
    std::string_view port = message.substr(at + 1);
    if (take_number(port) == not_known || !port.starts_with('>')) continue;
    const size_t start = message.rfind(' ', at) + 1;
    return std::string(message.substr(start, std::min(at - start, longest)));
  }
  for (const std::string_view key : {"by peer [", "Read error [", "writev [", "remote=[",
                                     "connect to (", "address of (", "to host "}) {
    const std::string_view rest = after(message, key).substr(0, longest);
    if (!rest.empty())
      return std::string(key.ends_with(' ') ? leading_host(rest)
                                            : rest.substr(0, rest.find_first_of("], ")));
  }
  return {};
}

// "[Rank 0]: Ranks 2, 5 failed to pass monitoredBarrier", or "Rank 1 successfully reached".
void read_barrier(std::string_view message, Incident& incident) {
  const size_t end = std::min(message.find(" failed to pass"), message.find(" successfully reach"));
  const size_t start = end == nowhere ? nowhere : message.substr(0, end).rfind("Rank");
  if (start == nowhere) return;
  std::vector<int> ranks = leading_ranks(after(message.substr(start), " "));
  if (message.substr(end).starts_with(" failed")) {
    incident.group_rank = 0;
    incident.awaited = std::move(ranks);
  } else if (!ranks.empty()) {
    incident.group_rank = ranks[0];
  }
}

// "[2] is setting up NCCL communicator and retrieving ncclUniqueId from [0] ... by key '0'". The
// key of two peers' communicator is their ranks, as in '1:2', and the first of them makes the id.
void read_unique_id(std::string_view message, Incident& incident) {
  const std::string_view before = message.substr(0, message.find("] is setting up"));
  if (const size_t open = before.rfind('['); open != nowhere)
    incident.group_rank = rank_after(before.substr(open), "[");
  std::string_view key = after(message, "by key '");
  const int64_t first_peer = take_rank(key);
  const int64_t maker = key.starts_with(':') ? first_peer : rank_after(message, "UniqueId from [");
  if (maker != not_known) incident.awaited = {int(maker)};
}

}  // namespace

Incident incident_of_message(const LogLine& line, bool is_in_distributed) {
  const std::string_view message = line.body;
  is_in_distributed = is_in_distributed || has_any(message, {"gloo", "Gloo", "NCCL", "nccl", "c10d",
                                                             "torch.distributed", "TCPStore"});
  const auto* phrase = std::ranges::find_if(phrases, [&](const Phrase& one) {
    return (is_in_distributed || !one.needs_distributed) && has(message, one.words);
  });
  Incident incident =
      line.incident(phrase == std::end(phrases) ? Symptom::exception : phrase->symptom);
  incident.group_rank = rank_after(message, "Rank ");
  // The thread that aborts a process repeats its message without the global rank.
  if (incident.who.rank == not_known && has(message, "(default_pg) Rank "))
    incident.who.rank = incident.group_rank;
  // A dump signal names the rank that has timed out, unless that is its writer.
  if (const std::string_view sender = after(message, "collective timeout from ");
      !sender.empty() && !sender.starts_with("this ")) {
    incident.who = {.rank = rank_after(sender.substr(0, 20), "rank "), .file = line.speaker.file};
    incident.group_rank = not_known;
  }
  if (is_networks(incident.symptom)) incident.peer = peer_in(message);
  if (incident.symptom == Symptom::monitored_barrier) read_barrier(message, incident);
  if (incident.symptom == Symptom::unique_id) read_unique_id(message, incident);
  return incident;
}

Symptom symptom_of_exit(int code) {
  return code == -1 || code == -2 || code == -15 ? Symptom::ended : Symptom::exit;
}

int code_of_signal(std::string_view words) {
  const auto found = std::ranges::find_if(signal_names, [&](const SignalNames& one) {
    return words.starts_with(one.name) || words.starts_with(one.description);
  });
  return found == signal_names.end() ? 0 : -found->number;
}

std::string signal_name(int code) {
  const auto found = std::ranges::find(signal_names, -code, &SignalNames::number);
  return found == signal_names.end() ? text("signal {}", -code) : std::string(found->name);
}

}  // namespace shardcheck::traces
