#pragma once

#include <map>
#include <vector>

#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// Reverse-mode differentiation. It adds the backward pass to the same graph, each node knowing its
/// forward node, in the reverse of the forward order.
class Differentiator {
 public:
  /// Params' gradients are accumulated in `param_gradient_type`, if given, and not in their own.
  explicit Differentiator(Graph& graph, std::optional<DType> param_gradient_type = {})
      : graph_(graph), param_gradient_type_(param_gradient_type) {}

  void add_gradient(Value of, Value gradient) { waiting_[of.id].push_back(gradient); }

  /// Passes gradients back through the nodes from `end` down to `first`. Leaves keep theirs.
  void sweep(int first, int end);

  /// The gradients that have reached a leaf, not yet added up.
  std::vector<Value> take_gradients(Value leaf);

 private:
  void pass_back(Value forward, Value gradient);
  void leave_section(Value enter, Value gradient);
  void pass_through_block(Value block, Value gradient);
  void observe(Value gradient, const Probe& probe);

  Graph& graph_;
  std::optional<DType> param_gradient_type_;
  std::map<int, std::vector<Value>> waiting_;
};

}  // namespace shardcheck
