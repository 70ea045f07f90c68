#include "real/job/launcher.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/base/error.hpp"
#include "core/base/hash.hpp"
#include "real/job/channel.hpp"
#include "real/job/rank_zero_host.hpp"

namespace shardcheck::real {
namespace {

// The names of a launcher's variables.
struct Launcher {
  const char* name = nullptr;
  const char* rank = nullptr;
  const char* size = nullptr;
  const char* local_rank = nullptr;
  const char* local_size = nullptr;
  /// Those that tell its jobs apart. Each must be the same on all machines, which neither a host's
  /// name nor torchrun's count of restarts is.
  std::array<const char*, 3> job = {};
  const char* endpoints = nullptr;  ///< A list of HOST:PORT, whose first port does so too.
  bool sets_up_mpi = false;
  bool lone_process_is_rank = false;  ///< Otherwise a job of one process starts its own ranks.
};

// Launchers nest, and the innermost comes first.
constexpr std::array launchers{
    Launcher{.name = "torchrun",
             .rank = "RANK",
             .size = "WORLD_SIZE",
             .local_rank = "LOCAL_RANK",
             .local_size = "LOCAL_WORLD_SIZE",
             .job = {"MASTER_PORT", "TORCHELASTIC_RUN_ID"},
             .lone_process_is_rank = true},
    Launcher{.name = "paddle",
             .rank = "PADDLE_TRAINER_ID",
             .size = "PADDLE_TRAINERS_NUM",
             .local_rank = "PADDLE_RANK_IN_NODE",
             .local_size = "PADDLE_LOCAL_SIZE",
             .endpoints = "PADDLE_TRAINER_ENDPOINTS",
             .lone_process_is_rank = true},
    Launcher{.name = "mpirun",
             .rank = "OMPI_COMM_WORLD_RANK",
             .size = "OMPI_COMM_WORLD_SIZE",
             .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
             .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
             .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"},
             .sets_up_mpi = true,
             .lone_process_is_rank = true},
    // Hydra, which MPICH, Intel MPI and MVAPICH have. Only Intel's gives the job an id.
    Launcher{.name = "mpiexec",
             .rank = "PMI_RANK",
             .size = "PMI_SIZE",
             .local_rank = "MPI_LOCALRANKID",
             .local_size = "MPI_LOCALNRANKS",
             .job = {"I_MPI_HYDRA_UUID", "SLURM_JOB_ID", "PBS_JOBID"},
             .sets_up_mpi = true},
    Launcher{.name = "mpirun_rsh",
             .rank = "MV2_COMM_WORLD_RANK",
             .size = "MV2_COMM_WORLD_SIZE",
             .local_rank = "MV2_COMM_WORLD_LOCAL_RANK",
             .local_size = "MV2_COMM_WORLD_LOCAL_SIZE",
             .job = {"SLURM_JOB_ID", "PBS_JOBID"},
             .sets_up_mpi = true},
    Launcher{.name = "srun",
             .rank = "SLURM_PROCID",
             .size = "SLURM_NTASKS",
             .local_rank = "SLURM_LOCALID",
             .local_size = "SLURM_STEP_TASKS_PER_NODE",
             .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"},
             .sets_up_mpi = true}};

// Variables that give a process a rank, each with the one that gives the job's size, if any does.
constexpr std::array<std::pair<const char*, const char*>, 10> rank_variables{
    {{"RANK", "WORLD_SIZE"},
     {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"},
     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
     {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
     {"PMI_RANK", "PMI_SIZE"},
     {"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
     {"PMI_ID", nullptr},
     {"PMIX_RANK", nullptr},
     {"PALS_RANKID", nullptr},
     {"ALPS_APP_PE", nullptr}}};

std::optional<int> number_in(std::string_view word) {
  int value = 0;
  const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (failure != std::errc() || end != word.data() + word.size() || value < 0) return std::nullopt;
  return value;
}

std::string port_in(const std::string& address) { return address.substr(address.rfind(':') + 1); }

bool is_loopback(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  return host == "localhost" || host.starts_with("127.") || host == "::1" || host == "[::1]";
}

// A batch script and an interactive shell have Slurm's variables too, but are one process.
bool is_slurm_step(const Environment& environment) {
  constexpr int first_special_step = 1 << 30;
  return number_in(environment("SLURM_STEP_ID")).value_or(first_special_step) < first_special_step;
}

// Left to itself, each process of such a launcher would run a whole job, on the same GPUs.
void refuse_other_launchers(const Environment& environment) {
  for (const auto& [rank, size] : rank_variables) {
    if (!number_in(environment(rank)) || (size && number_in(environment(size)).value_or(1) <= 1))
      continue;
    // A step of several tasks would have been joined, so this is the only one.
    if (std::string_view(rank) == "PMIX_RANK" &&
        environment("PMIX_NAMESPACE").starts_with("slurm.pmix."))
      continue;
    throw InputError(
        text("{} is set, but the launcher's variables do not say how to join its job", rank),
        text("give each process RANK, WORLD_SIZE and LOCAL_RANK, and --rendezvous HOST:PORT; or, "
             "to start ranks on this machine alone, unset {}",
             rank));
  }
}

std::string job_of(const Launcher& launcher, bool on_one_machine, const Environment& environment) {
  std::string job;
  for (const char* variable : launcher.job) job += variable ? environment(variable) + "/" : "";
  if (launcher.endpoints) {
    const std::string endpoints = environment(launcher.endpoints);
    job += port_in(endpoints.empty() ? environment("PADDLE_MASTER")
                                     : endpoints.substr(0, endpoints.find(',')));
  }
  // One process of Hydra's starts all the ranks of a machine, and gives each a socket to itself.
  if (on_one_machine && std::string_view(launcher.name) == "mpiexec")
    job += std::to_string(process_behind(number_in(environment("PMI_FD")).value_or(-1)));
  return job;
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

std::optional<Launch> place_under(const Launcher& launcher, const Environment& environment) {
  if (environment(launcher.rank).empty() || environment(launcher.size).empty() ||
      environment(launcher.local_rank).empty())
    return std::nullopt;
  const auto number = [&](const char* variable) {
    if (const std::optional<int> value = number_in(environment(variable))) return *value;
    throw InputError(text("{} is `{}`, which is no rank or size", variable, environment(variable)));
  };
  Launch launch{.launcher = launcher.name,
                .rank = number(launcher.rank),
                .size = number(launcher.size),
                .local_rank = number(launcher.local_rank),
                .has_mpi = launcher.sets_up_mpi};
  if ((launch.size == 1 && !launcher.lone_process_is_rank) ||
      (launch.launcher == "srun" && !is_slurm_step(environment)))
    return std::nullopt;
  if (launch.rank >= launch.size) {
    throw InputError(
        text("{} is {}, but {} is {}", launcher.rank, launch.rank, launcher.size, launch.size));
  }
  if (launch.launcher == "paddle")
    launch.local_rank = number_in(environment("FLAGS_selected_gpus")).value_or(launch.local_rank);
  return launch;
}

}  // namespace

std::optional<Launch> find_launch(const Environment& environment, const std::string& rendezvous) {
  const size_t colon = rendezvous.rfind(':');
  const int port = number_in(port_in(rendezvous)).value_or(0);
  if (!rendezvous.empty() && (colon == std::string::npos || colon == 0 || port < 1 || port > 65535))
    throw InputError(text("--rendezvous takes HOST:PORT, not `{}`", rendezvous));
  for (const Launcher& launcher : launchers) {
    std::optional<Launch> launch = place_under(launcher, environment);
    if (!launch) continue;
    const std::optional<int> local_size = number_in(environment(launcher.local_size));
    const bool on_one_machine = local_size == launch->size;
    launch->job = job_of(launcher, on_one_machine, environment);
    launch->address =
        rendezvous.empty() ? address_of(*launch, on_one_machine, environment) : rendezvous;
    // torchrun's first machine may call itself `localhost`, and the others must still reach it.
    const bool spans_machines = rendezvous.empty() && local_size && !on_one_machine;
    launch->on_every_interface =
        !launch->address.starts_with('@') && (spans_machines || !is_loopback(launch->address));
    return launch;
  }
  refuse_other_launchers(environment);
  return std::nullopt;
}

}  // namespace shardcheck::real
