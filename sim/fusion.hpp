#pragma once

#include <unordered_map>

#include "core/program.hpp"
#include "sim/kernels/chain.hpp"

namespace shardcheck {

/// By the number of the instruction that ends each.
using Chains = std::unordered_map<int, Chain>;

/// Folds elementwise instructions into the Map, Reduce or Gather that reads them. They leave the
/// schedule, and the reader takes their operands in place of their result. Every value keeps its
/// bits, and every instruction that stays keeps its number.
Chains fuse(Program& program, int microbatches);

}  // namespace shardcheck
