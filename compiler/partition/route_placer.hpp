#pragma once

#include "compiler/partition/value_table.hpp"

namespace shardcheck {

/// Places the nodes that make or read the rows of a `dispatch`.
class RoutePlacer {
 public:
  RoutePlacer(Emitter& emitter, ValueTable& values)
      : graph_(emitter.graph()), emitter_(emitter), values_(values) {}

  /// For a node::Route, a node::Dispatch and a node::Undispatch.
  PlacedValue route(int id);
  PlacedValue dispatch(const Node& node);
  PlacedValue undispatch(const Node& node);

  /// What a node::Named asks of a value that is placed as `now`.
  Placement requested(const Node& node, const Placement& now);

  /// As `choose`. Rows that are with their experts meet those experts' matrices, and no others.
  static Choice choose_for_product(const Factors& factors, const op::GroupedProduct& product,
                                   std::vector<OperandState> operands, const Placement* given);

  /// The groups of a product's rows, for which padding is in none.
  PlacedValue groups(int node, const Placement& placement);

  /// Masks the padding of each operand in which it could change the result, or be refused.
  void mask_padding(const Node& node, std::vector<PlacedValue>& operands);

 private:
  const Graph& graph_;
  Emitter& emitter_;
  ValueTable& values_;
};

}  // namespace shardcheck
