#pragma once

#include <unordered_map>

#include "core/program/program.hpp"
#include "sim/kernels/fused.hpp"

namespace shardcheck {

/// By the number of the instruction that ends each.
using Fusions = std::unordered_map<int, Fused>;

/// Folds elementwise instructions into the Map, Reduce or Gather that reads them, which keeps every
/// bit, and long attentions into their products, which rounds otherwise. The folded ones leave the
/// schedule, and the reader takes their operands. Every instruction that stays keeps its number.
Fusions fuse(Program& program, int microbatches);

}  // namespace shardcheck
