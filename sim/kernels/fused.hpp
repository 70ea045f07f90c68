#pragma once

#include <variant>

#include "sim/kernels/chain.hpp"

namespace shardcheck {

/// `softmax(q kT) v` for stacks of matrices, with no scores stored. The operands are q, k and v;
/// then, for the gradients, the result's; and last, if it is masked, a matrix of booleans that says
/// which keys each query sees. The gradients of q, k and v lie one after another in a flat result.
struct Attention {
  bool is_masked = false;
  bool gives_gradients = false;
};

/// What the CPU runs in place of an instruction's own primitive: see `fuse`.
using Fused = std::variant<Chain, Attention>;

}  // namespace shardcheck
