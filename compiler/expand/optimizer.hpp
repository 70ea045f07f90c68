#pragma once

#include <functional>

#include "compiler/ops/graph.hpp"
#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// The update rules of `torch.optim`, as nodes of a graph.
class OptimizerRule {
 public:
  /// What a rule needs of the param being updated.
  struct Subject {
    bool decays = true;
    std::function<Value()> new_state;  ///< Makes a tensor of state, starting at zero.
    /// Gathers the last two dims of a tensor that is placed as the gradient.
    std::function<Value(Value)> in_whole_matrices;
  };

  OptimizerRule(const Optimizer& settings, Graph& graph);

  /// The param's next value. Its state is read and stored.
  Value updated(Value param, Value gradient, const Subject& subject) const;

 private:
  Value sgd_direction(Value gradient, const Subject& subject) const;
  Value adam_direction(Value gradient, const Subject& subject) const;
  Value muon_direction(Value gradient, const Subject& subject) const;

  const Optimizer& settings_;
  Value is_first_step_;
  Value first_correction_;
  Value second_correction_;
};

/// Writes `value` to a variable, in the variable's type, and gives `value`.
Value store(Value variable, Value value);

}  // namespace shardcheck
