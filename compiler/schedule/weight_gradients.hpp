#pragma once

#include "compiler/partition/spmd.hpp"

namespace shardcheck {

/// For each instruction, whether it is in the second part of a split backward pass: no gradient of
/// an activation needs it, so it serves only those of params. For `y: x @ w`, that is the product
/// that gives grad(w), and whatever reduces and adds that up.
std::vector<bool> find_weight_gradients(const SpmdProgram& program, const Graph& graph);

}  // namespace shardcheck
