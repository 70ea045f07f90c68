#include "real/job/gathering.hpp"

#include <sys/resource.h>

#include <filesystem>
#include <random>

#include "core/base/error.hpp"
#include "core/base/platform/process.hpp"
#include "real/job/module_path.hpp"
#include "real/job/protocol.hpp"

namespace shardcheck::real {
namespace {

// The address, the size, the rank and local rank (empty under mpirun), and the job.
constexpr const char* place_variable = "SHARDCHECK_STARTED_RANK";

std::string key_of(const Launch& launch) { return text("{} {}", SHARDCHECK_VERSION, launch.job); }

std::string place_of(const Launch& launch, const std::string& rank, const std::string& local_rank) {
  return text("{}={} {} {} {} {}", place_variable, launch.address, launch.size, rank, local_rank,
              launch.job);
}

void start_under_mpirun(const Launch& launch, Children& children) {
  // By name, because LD_PRELOAD would split a path at its spaces.
  const std::filesystem::path loopback = module_path("loopback", "host");
  const auto extended = [](const char* variable, const std::string& more) {
    const std::string so_far = process_variable(variable);
    return text("{}={}{}{}", variable, so_far, so_far.empty() ? "" : ":", more);
  };
  children.start(
      {"mpirun", "--oversubscribe", "--bind-to", "none", "--host",
       text("localhost:{}", launch.size), "-n", std::to_string(launch.size), own_program()},
      {place_of(launch, "", ""), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
       extended("LD_PRELOAD", loopback.filename()),
       extended("LD_LIBRARY_PATH", loopback.parent_path()),
       // The report says what went wrong. Open MPI 5 refuses --quiet, and ignores this.
       "OMPI_MCA_orte_execute_quiet=1",
       // Shared memory only: no network is probed, and no ssh is needed.
       "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_osc=sm", "OMPI_MCA_plm=isolated",
       "OMPI_MCA_ras=^slurm", "OMPI_MCA_oob_tcp_if_include=lo",
       // Containers forbid one process to read another's memory.
       "OMPI_MCA_btl_vader_single_copy_mechanism=none", "OMPI_MCA_mpi_yield_when_idle=1"});
}

bool uses_mpirun(const Launch& launch, const std::string& backend) {
  return launch.launcher.empty() && backend == "host";
}

void start_ranks(const Launch& launch, const std::string& backend, Children& children) {
  if (!launch.launcher.empty()) {
    children.start({own_program()}, {place_of(launch, "0", std::to_string(launch.local_rank))});
  } else if (uses_mpirun(launch, backend)) {
    start_under_mpirun(launch, children);
  } else {
    for (int rank = 0; rank < launch.size; ++rank) {
      const std::string number = std::to_string(rank);
      children.start({own_program()}, {place_of(launch, number, number)});
    }
  }
}

std::optional<report::Hello> hello_in(const Parcel& message) {
  try {
    return std::get<report::Hello>(decode_report(message));
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

Launch own_launch(int size) {
  std::random_device random;
  const std::string job = text("{:x}{:x}", random(), random());
  return {.launcher = "", .size = size, .address = "@shardcheck-" + job, .job = job};
}

std::vector<Member> gather_ranks(const Launch& launch, const std::string& backend, double timeout,
                                 Children& children) {
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < 2U * launch.size) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  const Listener listener(launch.address, launch.on_every_interface);
  start_ranks(launch, backend, children);
  std::vector<Member> members(launch.size);
  std::vector<std::unique_ptr<Channel>> strangers;
  const Stopwatch start;
  for (int missing = launch.size; missing > 0;) {
    std::vector<int> sockets{listener.socket()};
    for (const auto& stranger : strangers) sockets.push_back(stranger->socket());
    await_input(sockets, 0.05);
    while (std::unique_ptr<Channel> stranger = listener.accept())
      strangers.push_back(std::move(stranger));
    for (std::unique_ptr<Channel>& stranger : strangers) {
      constexpr uint64_t most_in_hello = 4096;
      std::vector<Parcel> messages;
      if (stranger->receive(messages, most_in_hello) && messages.empty()) continue;
      const auto hello = messages.empty() ? std::nullopt : hello_in(messages[0]);
      if (hello && hello->key == key_of(launch) && hello->size == launch.size && hello->rank >= 0 &&
          hello->rank < launch.size && !members[hello->rank].channel) {
        members[hello->rank] = {std::move(stranger), hello->host};
        --missing;
      }
      stranger.reset();
    }
    std::erase(strangers, nullptr);
    const std::optional<std::string> ending = children.find_ended();
    if (missing == 0 || (!ending && start.seconds() < start_up_seconds(timeout))) continue;
    std::vector<int> absent;
    for (int rank = 0; rank < launch.size; ++rank) {
      if (!members[rank].channel) absent.push_back(rank);
    }
    throw Unavailable(
        text("{} did not join the job: {}", rank_ranges(absent),
             ending ? text("{} {}",
                           uses_mpirun(launch, backend) ? "mpirun, which must be Open MPI's,"
                                                        : "a rank's process",
                           *ending)
                    : text("rank 0 has waited at {} for {:g} s", launch.address,
                           start_up_seconds(timeout))));
  }
  return members;
}

std::optional<Launch> started_launch() {
  const std::vector<std::string> words = split(process_variable(place_variable), ' ');
  if (words.size() < 5) return std::nullopt;
  const auto number = [](const std::string& word) {
    return std::stoi(word.empty() ? process_variable("OMPI_COMM_WORLD_RANK") : word);
  };
  return Launch{.launcher = "",
                .rank = number(words[2]),
                .size = number(words[1]),
                .local_rank = number(words[3]),
                .address = words[0],
                .job = join({words.begin() + 4, words.end()}, " ")};
}

std::unique_ptr<Channel> join_job(const Launch& launch, double timeout) {
  std::unique_ptr<Channel> channel = connect_to(launch.address, start_up_seconds(timeout));
  channel->send(encode(report::Hello{
      .key = key_of(launch), .rank = launch.rank, .size = launch.size, .host = host_name()}));
  return channel;
}

}  // namespace shardcheck::real
