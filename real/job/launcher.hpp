#pragma once

#include <functional>
#include <optional>
#include <string>

namespace shardcheck::real {

/// This process's place in a job.
struct Launch {
  std::string launcher;  ///< Such as "torchrun" or "srun"; empty if self-started.
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  bool has_mpi = false;      ///< The launcher sets it up.
  std::string address = {};  ///< Where rank 0 is reached.
  bool on_every_interface =
      false;             ///< Rank 0 listens so, since its own name may mean loopback to it.
  std::string job = {};  ///< The same on all its ranks, and on no other job's.
};

/// The value of an environment variable; empty if it is not set.
using Environment = std::function<std::string(const char*)>;

/// What a launcher's variables say, if there are any. `rendezvous` is the user's choice of address,
/// or empty. Throws InputError if they make no sense, or are those of a job that cannot be joined.
std::optional<Launch> find_launch(const Environment& environment, const std::string& rendezvous);

}  // namespace shardcheck::real
