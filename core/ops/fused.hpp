#pragma once

#include <array>
#include <variant>
#include <vector>

#include "core/ops/op.hpp"

namespace shardcheck {

/// Elementwise functions applied one after another to a tile, so that nothing between them is
/// stored. Values are numbered: first the tensors that it reads, its leaves, and then each link's.
/// So `exp(a - b)` is the links sub(0, 1) and exp(2), and the chain's value is that of the last.
struct Chain {
  struct Link {
    Function function = Function::copy;
    std::array<int, 3> operands = {};  ///< Those that the function lacks repeat the first.
    int tile = 0;                      ///< The value whose scratch tile it may overwrite.
    bool operator==(const Link&) const = default;
  };

  DType compute = DType::float64;
  Shape shape = {};
  std::vector<Link> links = {};
  bool operator==(const Chain&) const = default;
};

/// Kernels that each do the work of several primitives. The compiler never makes one: the simulator
/// puts them into its own copy of a program, if the device `fuses`.
namespace fused {

/// The value of a chain, whose leaves are the operands.
struct Map {
  Chain chain;
  bool operator==(const Map&) const = default;
};

/// A reduction of the value of a chain, whose leaves are the operands.
struct Reduce {
  op::Reduce reduce;
  Chain chain;
  bool operator==(const Reduce&) const = default;
};

/// A gather from the value of a chain. The operands are its leaves, and then the index.
struct Gather {
  op::Gather gather;
  Chain chain;
  bool operator==(const Gather&) const = default;
};

/// `softmax(q kT) v` for stacks of matrices, with no scores stored. The operands are q, k and v;
/// then, for the gradients, the result's; and last, if it is masked, a matrix of booleans that says
/// which keys each query sees. The gradients of q, k and v lie one after another in a flat result.
struct Attention {
  bool is_masked = false;
  bool gives_gradients = false;
  bool operator==(const Attention&) const = default;
};

}  // namespace fused

using FusedKernel = std::variant<fused::Map, fused::Reduce, fused::Gather, fused::Attention>;

}  // namespace shardcheck
