#pragma once

#include <functional>
#include <memory>

#include "checker/result/result.hpp"
#include "core/program/backend.hpp"

// All that the commands use of real/. A build with SHARDCHECK_REAL=OFF has no_real_ranks.cpp in
// place of real_ranks.cpp.
namespace shardcheck {

struct RankOptions {
  std::string backend = "sim";
  double timeout = 120;
  bool shares_gpus = false;
  std::string rendezvous;
};

struct ConformOptions {
  int ranks = 0;  ///< 0 for as many as the launcher or the machine suggests.
  std::string bytes = "4MiB";
  bool is_quick = false;
  std::string hardware_path;  ///< Where to write the links that it measures, if anywhere.
};

/// A process for each rank, on GPUs or CPUs.
class RealRanks {
 public:
  virtual ~RealRanks() = default;

  virtual Backend& backend() = 0;
  /// Its table goes to `print` as it comes.
  virtual Result conform(const ConformOptions& options,
                         const std::function<void(const std::string&)>& print) = 0;
  /// Lets the other ranks exit as this one will.
  virtual void end(int exit_status) = 0;
};

/// Does not return if this program has started this process as one of its ranks.
void serve_if_started_as_rank();

/// Under a launcher it returns only on rank 0: the others serve as ranks.
std::unique_ptr<RealRanks> start_real_ranks(const RankOptions& options, int threads);

/// The same, but null for the simulator.
inline std::unique_ptr<RealRanks> real_ranks_for(const RankOptions& options, int threads) {
  if (options.shares_gpus && options.backend != "cuda")
    throw InputError("--share-gpus is for --backend cuda");
  return options.backend == "sim" ? nullptr : start_real_ranks(options, threads);
}

}  // namespace shardcheck
