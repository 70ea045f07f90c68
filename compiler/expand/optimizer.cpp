#include "compiler/expand/optimizer.hpp"

#include <cmath>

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

Value OptimizerRule::updated(Value param, Value gradient, const Subject& subject) const {
  param = widened(param);
  gradient = cast(settings_.maximize ? -gradient : gradient, param.dtype());
  if (subject.decays && settings_.weight_decay != 0) {
    if (settings_.kind == Optimizer::Kind::adamw || settings_.kind == Optimizer::Kind::muon) {
      param = param * (1 - settings_.lr * settings_.weight_decay);
    } else {
      gradient = gradient + param * settings_.weight_decay;
    }
  }
  const Value direction = settings_.kind == Optimizer::Kind::sgd ? sgd_direction(gradient, subject)
                          : settings_.kind == Optimizer::Kind::muon
                              ? muon_direction(gradient, subject)
                              : adam_direction(gradient, subject);
  return param - direction * settings_.lr;
}

Value OptimizerRule::sgd_direction(Value gradient, const Subject& subject) const {
  if (settings_.momentum == 0) return gradient;
  const Value buffer = subject.new_state();
  const Value damped = settings_.dampening == 0
                           ? gradient
                           : where(is_first_step_, gradient, gradient * (1 - settings_.dampening));
  const Value velocity = store(buffer, widened(buffer) * settings_.momentum + damped);
  return settings_.nesterov ? gradient + velocity * settings_.momentum : velocity;
}

Value OptimizerRule::adam_direction(Value gradient, const Subject& subject) const {
  const auto blend = [&](Value latest, double beta) {
    const Value average = subject.new_state();
    return store(average, widened(average) * beta + latest * (1 - beta));
  };
  const Value first = blend(gradient, settings_.beta1);
  Value second = blend(gradient * gradient, settings_.beta2);
  if (settings_.amsgrad) {
    const Value largest = subject.new_state();
    second = store(largest, map(Function::maximum, {widened(largest), second}));
  }
  return first / first_correction_ /
         (map(Function::sqrt, {second / second_correction_}) + settings_.eps);
}

// PyTorch iterates in bfloat16. Here it is the param's own type, or rounding would hide any fault.
Value OptimizerRule::muon_direction(Value gradient, const Subject& subject) const {
  const auto towards = [&](Value average) {
    return average * settings_.momentum + gradient * (1 - settings_.momentum);
  };
  const Value buffer = subject.new_state();
  const Value average = store(buffer, towards(widened(buffer)));
  Value x = subject.in_whole_matrices(settings_.nesterov ? towards(average) : average);
  const auto rows = double(x.size(-2));
  const auto columns = double(x.size(-1));
  if (rows > columns) x = transpose(x, -2, -1);
  const Value size =
      map(Function::sqrt, {reduce(x * x, Reduction::sum, {x.dim(-2), x.dim(-1)}, true)});
  x = x / map(Function::maximum, {size, number(*x.graph, settings_.eps)});
  const auto [a, b, c] = settings_.ns_coefficients;
  for (int step = 0; step < settings_.ns_steps; ++step) {
    const Value gram = matmul(x, transpose(x, -2, -1));
    x = x * a + matmul(gram * b + matmul(gram, gram) * c, x);
  }
  if (rows > columns) x = transpose(x, -2, -1);
  return x * (settings_.matches_rms_of_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                             : std::sqrt(std::max(1.0, rows / columns)));
}

}  // namespace shardcheck
