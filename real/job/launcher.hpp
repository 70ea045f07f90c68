#pragma once

#include <functional>
#include <optional>
#include <string>

namespace shardcheck::real {

/// This process's place in a job.
struct Launch {
  std::string launcher;  ///< "torchrun", "paddle", "mpirun" or "srun"; empty if self-started.
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  std::string address = {};  ///< Where rank 0 listens.
  std::string job = {};      ///< The same on all its ranks, and on no other job's.
};

/// The value of an environment variable; empty if it is not set.
using Environment = std::function<std::string(const char*)>;

/// What a launcher's variables say, if there are any. `rendezvous` is the user's choice of address,
/// or empty. Throws InputError if they make no sense.
std::optional<Launch> find_launch(const Environment& environment, const std::string& rendezvous);

/// The first name of a Slurm host list such as `gpu[07-09,12],big1`.
std::string first_slurm_host(const std::string& hosts);

}  // namespace shardcheck::real
