#include "compiler/expand/optimizer.hpp"

#include "compiler/ops/composites.hpp"

namespace shardcheck {

Value store(Value variable, Value value) {
  variable.graph->add_direct(node::Store{}, {variable, cast(value, variable.dtype())}, {});
  return value;
}

OptimizerRule::OptimizerRule(const Optimizer& settings, Graph& graph) : settings_(settings) {
  const Value step = step_number(graph);
  const Value steps_taken = cast(step, DType::float64) + 1.0;
  const auto correction = [&](double beta) {
    return number(graph, 1) - map(Function::pow, {number(graph, beta), steps_taken});
  };
  is_first_step_ = map(Function::eq, {step, integer_constant(graph, 0)});
  first_correction_ = correction(settings.beta1);
  second_correction_ = correction(settings.beta2);
}

Value OptimizerRule::updated(Value param, Value gradient, bool decays,
                             const NewState& new_state) const {
  param = widened(param);
  gradient = cast(settings_.maximize ? -gradient : gradient, param.dtype());
  if (decays && settings_.weight_decay != 0) {
    if (settings_.kind == Optimizer::Kind::adamw) {
      param = param * (1 - settings_.lr * settings_.weight_decay);
    } else {
      gradient = gradient + param * settings_.weight_decay;
    }
  }
  const bool is_sgd = settings_.kind == Optimizer::Kind::sgd;
  return param -
         (is_sgd ? sgd_direction(gradient, new_state) : adam_direction(gradient, new_state)) *
             settings_.lr;
}

Value OptimizerRule::sgd_direction(Value gradient, const NewState& new_state) const {
  if (settings_.momentum == 0) return gradient;
  const Value buffer = new_state();
  const Value damped = settings_.dampening == 0
                           ? gradient
                           : where(is_first_step_, gradient, gradient * (1 - settings_.dampening));
  const Value velocity = store(buffer, widened(buffer) * settings_.momentum + damped);
  return settings_.nesterov ? gradient + velocity * settings_.momentum : velocity;
}

Value OptimizerRule::adam_direction(Value gradient, const NewState& new_state) const {
  const auto blend = [&](Value latest, double beta) {
    const Value average = new_state();
    return store(average, widened(average) * beta + latest * (1 - beta));
  };
  const Value first = blend(gradient, settings_.beta1);
  Value second = blend(gradient * gradient, settings_.beta2);
  if (settings_.amsgrad) {
    const Value largest = new_state();
    second = store(largest, map(Function::maximum, {widened(largest), second}));
  }
  return first / first_correction_ /
         (map(Function::sqrt, {second / second_correction_}) + settings_.eps);
}

}  // namespace shardcheck
