#include "real/job/launcher.hpp"

#include <array>
#include <charconv>
#include <cstdlib>

#include "core/base/error.hpp"
#include "core/base/hash.hpp"

namespace shardcheck::real {
namespace {

struct Launcher {
  const char* name;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  std::array<const char*, 4> job;
};

// Launchers nest, and the innermost comes first.
constexpr std::array<Launcher, 4> launchers{
    {{"torchrun",
      "RANK",
      "WORLD_SIZE",
      "LOCAL_RANK",
      "LOCAL_WORLD_SIZE",
      {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
     {"paddle",
      "PADDLE_TRAINER_ID",
      "PADDLE_TRAINERS_NUM",
      "PADDLE_RANK_IN_NODE",
      "PADDLE_LOCAL_SIZE",
      {"PADDLE_MASTER", "PADDLE_TRAINER_ENDPOINTS"}},
     {"mpirun",
      "OMPI_COMM_WORLD_RANK",
      "OMPI_COMM_WORLD_SIZE",
      "OMPI_COMM_WORLD_LOCAL_RANK",
      "OMPI_COMM_WORLD_LOCAL_SIZE",
      {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
     {"srun",
      "SLURM_PROCID",
      "SLURM_NTASKS",
      "SLURM_LOCALID",
      "SLURM_STEP_TASKS_PER_NODE",
      {"SLURM_JOB_ID", "SLURM_STEP_ID"}}}};

std::optional<int> number_in(std::string_view word) {
  int value = 0;
  const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (failure != std::errc() || end != word.data() + word.size() || value < 0) return std::nullopt;
  return value;
}

std::string host_of_rank_zero(const std::string& launcher, const Environment& environment) {
  if (launcher == "srun") return first_slurm_host(environment("SLURM_STEP_NODELIST"));
  if (launcher == "paddle") {
    std::string first = environment("PADDLE_TRAINER_ENDPOINTS");
    first = first.empty() ? environment("PADDLE_MASTER") : first.substr(0, first.find(','));
    return first.substr(0, first.rfind(':'));
  }
  if (std::string master = environment("MASTER_ADDR"); !master.empty()) return master;
  // mpirun's own address, as in `123.0;tcp://10.0.0.1,10.1.0.1:4567`. Rank 0 is there by default.
  const std::string uri = environment("OMPI_MCA_orte_hnp_uri");
  const size_t scheme = uri.find("tcp://");
  if (scheme == std::string::npos) return {};
  const std::string hosts = uri.substr(scheme + 6);
  for (const std::string& host : split(hosts.substr(0, hosts.find(':')), ',')) {
    if (!host.starts_with("127.")) return host;
  }
  return {};
}

std::string address_of(const Launch& launch, bool on_one_machine, const Environment& environment) {
  size_t hash = 0;
  for (const char letter : launch.job) hash = mix_hash(hash, size_t(letter));
  if (on_one_machine) return text("@shardcheck-{:x}", hash);
  const std::string host = host_of_rank_zero(launch.launcher, environment);
  if (host.empty()) {
    throw InputError(text("{} does not say on which machine rank 0 is", launch.launcher),
                     "name it, and a free port, with --rendezvous HOST:PORT");
  }
  // Not the launcher's own port, which it may hold; and below those that the system hands out.
  return text("{}:{}", host, 20'000 + hash % 9'000);
}

}  // namespace

std::string first_slurm_host(const std::string& hosts) {
  std::string host;
  for (size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] != '[') {
      host += hosts[at];
      continue;
    }
    host += hosts.substr(at + 1, hosts.find_first_of(",-]", at) - at - 1);
    at = std::min(hosts.find(']', at), hosts.size());
  }
  return host;
}

std::optional<Launch> find_launch(const Environment& environment, const std::string& rendezvous) {
  const size_t colon = rendezvous.rfind(':');
  const int port = number_in(std::string_view(rendezvous).substr(colon + 1)).value_or(0);
  if (!rendezvous.empty() && (colon == std::string::npos || colon == 0 || port < 1 || port > 65535))
    throw InputError(text("--rendezvous takes HOST:PORT, not `{}`", rendezvous));
  for (const Launcher& launcher : launchers) {
    if (environment(launcher.rank).empty() || environment(launcher.size).empty() ||
        environment(launcher.local_rank).empty())
      continue;
    const auto number = [&](const char* variable) {
      if (const std::optional<int> value = number_in(environment(variable))) return *value;
      throw InputError(
          text("{} is `{}`, which is no rank or size", variable, environment(variable)));
    };
    Launch launch{.launcher = launcher.name,
                  .rank = number(launcher.rank),
                  .size = number(launcher.size),
                  .local_rank = number(launcher.local_rank)};
    // A batch script and an interactive shell have Slurm's variables too, but are one process.
    constexpr int first_special_step = 1 << 30;
    if (launch.launcher == "srun" &&
        (launch.size == 1 || number_in(environment("SLURM_STEP_ID")).value_or(first_special_step) >=
                                 first_special_step))
      continue;
    if (launch.rank >= launch.size) {
      throw InputError(
          text("{} is {}, but {} is {}", launcher.rank, launch.rank, launcher.size, launch.size));
    }
    if (launch.launcher == "paddle")
      launch.local_rank = number_in(environment("FLAGS_selected_gpus")).value_or(launch.local_rank);
    for (const char* variable : launcher.job)
      launch.job += variable ? environment(variable) + "/" : "";
    const bool on_one_machine = number_in(environment(launcher.local_size)) == launch.size;
    launch.address =
        rendezvous.empty() ? address_of(launch, on_one_machine, environment) : rendezvous;
    return launch;
  }
  return std::nullopt;
}

}  // namespace shardcheck::real
