#pragma once

#include <vector>

#include "compiler/ops/graph.hpp"

namespace shardcheck {

struct TypedNode;

/// How a primitive may be cut, said as an einsum says it: dims that share a factor are cut alike. A
/// factor that the result lacks is reduced, so cutting it leaves a partial result.
struct Factors {
  /// For a dim that no axis may cut, or is broadcast.
  static constexpr int uncut = -1;

  enum class Linearity : uint8_t {
    none,
    in_each,   ///< One of `linear` may be partial: (a0 + a1)(b0 + b1) is not a0 b0 + a1 b1.
    together,  ///< All of `linear` are partial, or none: the others would count on every rank.
  };

  std::vector<std::vector<int>> operands = {};  ///< The factor of each dim.
  std::vector<int> result = {};
  Reduction reduction = Reduction::sum;

  Linearity linearity = Linearity::none;
  std::vector<int> linear = {};
  bool only_moves_elements = false;  ///< So a partial max or min passes as well as a sum.

  int indexed = uncut;  ///< The factor that the last operand's values index.

  /// Factor i is dim i of every operand and of the result, but for `uncut_dim`.
  static Factors alike(int operand_count, int ndim, int uncut_dim = -1);

  /// No dim may be cut, which is valid for any primitive.
  static Factors all_uncut(const TypedNode& typed);

  Factors& linear_together();
  Factors& linear_in_each(std::vector<int> which);
  Factors& moving_elements();
};

/// A node's primitive, with the types that it works on.
struct TypedNode {
  const Graph& graph;
  const Node& node;

  int operand_count() const { return int(node.operands.size()); }
  const TensorType& operand(int index) const { return graph[node.operands[index]].type; }
  const TensorType& result() const { return node.type; }

  /// Factor i for each of the operand's dims that it shares with dim i of `shape`, by broadcasting.
  std::vector<int> broadcast_factors(int index, const Shape& shape) const;
};

/// A Reshape's are all uncut, as what it can keep depends on the cuts: see `choose_for_reshape`.
Factors factors_of(const Graph& graph, const Node& node);

/// The gradient of a primitive's operand; null if it has none.
Value gradient_of(const Backward& backward, int operand);

}  // namespace shardcheck
