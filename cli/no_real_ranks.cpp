#include "cli/real_ranks.hpp"

namespace shardcheck {

// This build starts no ranks, so it is never one.
void serve_if_started_as_rank() {}

std::unique_ptr<RealRanks> start_real_ranks(const RankOptions& options, int /*threads*/) {
  throw Unavailable(text("there is no --backend {} in this build, which has SHARDCHECK_REAL=OFF",
                         options.backend));
}

}  // namespace shardcheck
