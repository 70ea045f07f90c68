#pragma once

#include "compiler/ops/block_code.hpp"
#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// Turns one rank's graph of a block into instructions. Nodes from `backward_start` on are the
/// backward pass. `gradients` has a value, perhaps null, for each operand. What the code observes
/// is added to the block's `probes`, unless another rank's code has done so.
RankCode rank_code(const Graph& graph, int backward_start, Value value,
                   const std::vector<Value>& gradients, std::vector<Probe>& probes);

/// Equal code gives equal numbers.
size_t hash_of(const RankCode& code);

}  // namespace shardcheck
