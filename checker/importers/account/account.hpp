#pragma once

#include <map>
#include <set>
#include <vector>

#include "checker/importers/account/ras.hpp"
#include "checker/importers/text/prefixes.hpp"
#include "core/comm/source_line.hpp"

// What a job's output says of how it ended. Each format's reader adds what its lines state, and
// draws no conclusion: checker/postmortem/ does that. Its size does not depend on the log's length.
//
// If rank 5 runs out of memory, rank 0 times out and torchrun then reports rank 0's SIGABRT, there
// are three incidents: `gpu_memory` of rank 5, and `timeout` and `exit` of rank 0.
namespace shardcheck::traces {

/// What a line shows. The order matters to the tests of its sort, which follow.
enum class Symptom : uint8_t {
  exception,
  gpu_memory,
  host_memory,
  cuda_error,    ///< The code may be at fault, as with an illegal memory access.
  gpu_fault,     ///< The hardware is.
  exit,          ///< Another process reports that it has ended, with a status or by a signal.
  dead,          ///< NCCL's RAS has given it up,
  unresponsive,  ///< or gets no answer from it.

  node_failure,
  time_limit,
  preemption,
  cancellation,

  link_error,
  unreachable,
  lost_peer,  ///< The other end has closed the connection, as it does when it dies.

  timeout,
  monitored_barrier,
  unique_id,  ///< It waited for the rank that makes a communicator's id.
  rendezvous,
  stuck_watchdog,

  mismatch,
  ended,      ///< It was told to stop.
  job_failed  ///< A launcher says so, and no more.
};

constexpr bool is_own_failure(Symptom symptom) { return symptom <= Symptom::unresponsive; }
constexpr bool is_schedulers(Symptom symptom) {
  return symptom >= Symptom::node_failure && symptom <= Symptom::cancellation;
}
constexpr bool is_networks(Symptom symptom) {
  return symptom >= Symptom::link_error && symptom <= Symptom::lost_peer;
}
constexpr bool is_wait(Symptom symptom) {
  return symptom >= Symptom::timeout && symptom <= Symptom::stuck_watchdog;
}

/// A line of the job's code, with its text if a traceback has it.
struct CodeLine {
  SourceLine place = {};
  std::string code = {};

  explicit operator bool() const { return !place.file.empty(); }
};

struct Incident {
  Symptom symptom = Symptom::exception;
  Speaker who = {};
  Quote quote = {};
  CodeLine code = {};
  bool is_sure = true;  ///< False if the process may have handled it, and gone on.

  int exit_code = 0;           ///< Minus the number of a signal.
  bool is_torchruns = false;   ///< torchrun reports the exit at once, and has not caused it.
  bool is_root_cause = false;  ///< torchrun calls it that.

  int64_t group_rank = not_known;
  std::vector<int> awaited = {};  ///< By their numbers in the group.
  std::string peer = {};          ///< The address at the other end.
};

/// The ranks of one torchrun that has printed its summary, so that all their output is there.
struct Launched {
  std::string host;
  int first = 0;
  int count = 0;
  int file = 0;
  bool lists_all = false;  ///< Its summary has the ranks that it has ended too.
};

/// A collective as TORCH_DISTRIBUTED_DEBUG=DETAIL describes it.
struct Fingerprint {
  int64_t group_rank = not_known;
  int64_t sequence = not_known;
  std::string call = {};
};

struct FingerprintLine {
  Speaker who;
  Quote quote;
  Fingerprint own;
  std::optional<Fingerprint> other = {};  ///< That of a rank which differs, in an error.
};

/// How far each member of a group had got, by TORCH_NCCL_DESYNC_DEBUG=1.
struct DesyncReport {
  struct State {
    int64_t sequence = 0;  ///< 0 if it has made no call.
    bool is_finished = false;
    std::string call = {};
  };

  Speaker who;
  Quote quote;
  int64_t group_rank = not_known;
  std::map<int, State> members = {};
};

/// Where py-spy finds the main thread of a process.
struct Stack {
  enum class Doing : uint8_t { other, collective, gpu_wait, helping };

  Speaker who;
  Quote quote;
  Doing doing = Doing::other;  ///< A launcher or a data loader's worker is `helping`.
  std::string function = {};
  CodeLine code = {};
};

struct LogFile {
  std::string path;
  int64_t last_moment = 0;
};

class Account {
 public:
  /// Keeps one incident of each symptom for each process.
  void add(Incident incident);
  const std::vector<Incident>& incidents() const { return incidents_; }

  /// Keeps what one line shows to be the same process, such as a rank and a host.
  void introduce(const Speaker& speaker);
  const std::set<Speaker>& speakers() const { return speakers_; }

  /// "job.log:12"
  std::string cited(const Quote& quote) const;

  /// Whether the files would hold any error of `rank`'s. A fragment says nothing of a rank that it
  /// merely lacks.
  bool covers(int rank) const;

  /// The job has at least so many.
  int least_ranks() const;

  std::vector<LogFile> files;
  std::vector<bool> ranks_heard;  ///< Whether each has a line of its own.
  std::vector<Launched> launched;
  bool has_launcher = false;         ///< So Slurm's or MPI's tasks are not the ranks.
  bool has_launchers_end = false;    ///< Its last words, which follow all that its ranks say.
  bool has_folded_failures = false;  ///< One line stands for those of several ranks.

  std::vector<FingerprintLine> mismatches;
  std::map<int64_t, FingerprintLine> last_fingerprints;  ///< By rank. Empty if groups are mixed.
  std::vector<DesyncReport> desync_reports;
  std::vector<RasReport> ras_reports;  ///< The last two.
  std::vector<Stack> stacks;
  std::vector<std::string> doubts;

  /// Of incidents of one symptom, and of each other thing that is kept for each process.
  static constexpr size_t most_processes = size_t{1} << 17;

 private:
  std::vector<Incident> incidents_;
  std::map<std::tuple<Symptom, bool, Speaker, std::string, int64_t>, size_t> places_;
  std::map<Symptom, size_t> counts_;
  std::set<Speaker> speakers_;
};

}  // namespace shardcheck::traces
