#pragma once

#include <functional>

#include "compiler/ops/graph.hpp"
#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// The update rules of `torch.optim`, as nodes of a graph.
class OptimizerRule {
 public:
  /// Makes a tensor of state, starting at zero, for the param being updated.
  using NewState = std::function<Value()>;

  OptimizerRule(const Optimizer& settings, Graph& graph);

  /// The param's next value. Its state is read and stored.
  Value updated(Value param, Value gradient, bool decays, const NewState& new_state) const;

 private:
  Value sgd_direction(Value gradient, const NewState& new_state) const;
  Value adam_direction(Value gradient, const NewState& new_state) const;

  const Optimizer& settings_;
  Value is_first_step_;
  Value first_correction_;
  Value second_correction_;
};

/// Writes `value` to a variable, in the variable's type, and gives `value`.
Value store(Value variable, Value value);

}  // namespace shardcheck
