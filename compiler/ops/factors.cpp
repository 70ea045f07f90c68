#include "compiler/ops/factors.hpp"

#include "compiler/ops/primitives/rules.hpp"

namespace shardcheck {

Factors Factors::alike(int operand_count, int ndim, int whole_dim) {
  Factors factors;
  factors.result = first_dims(ndim);
  if (whole_dim >= 0) factors.result[whole_dim] = whole;
  factors.operands.assign(operand_count, factors.result);
  return factors;
}

Factors& Factors::linear_together() {
  linearity = Linearity::together;
  linear = first_dims(int(operands.size()));
  return *this;
}

Factors& Factors::linear_in_each(std::vector<int> which) {
  linearity = Linearity::in_each;
  linear = std::move(which);
  return *this;
}

Factors& Factors::moving_elements() {
  only_moves_elements = true;
  return linear_together();
}

std::vector<int> Typed::broadcast_factors(int index, const Shape& shape) const {
  const Shape& own = operand(index).shape;
  std::vector<int> factors(own.size());
  for (size_t dim = 0; dim < own.size(); ++dim) {
    const size_t shared = dim + shape.size() - own.size();
    factors[dim] = own[dim] == shape[shared] ? int(shared) : Factors::whole;
  }
  return factors;
}

Factors factors_of(const Graph& graph, const Node& node) {
  const Typed typed{graph, node};
  return std::visit(
      [&](const auto& primitive) {
        if constexpr (requires { rules::factors(primitive, typed); }) {
          return rules::factors(primitive, typed);
        } else {
          // Needing everything whole is always valid.
          Factors factors{{}, std::vector<int>(node.type.ndim(), Factors::whole)};
          for (int i = 0; i < typed.operand_count(); ++i) {
            factors.operands.emplace_back(typed.operand(i).ndim(), Factors::whole);
          }
          return factors;
        }
      },
      std::get<Op>(node.kind));
}

Value gradient_of(const Backward& backward, int operand) {
  return std::visit(
      [&](const auto& primitive) -> Value {
        if constexpr (requires { rules::gradient(primitive, backward, operand); }) {
          return rules::gradient(primitive, backward, operand);
        } else {
          throw std::logic_error("a gradient reaches a primitive that has none");
        }
      },
      std::get<Op>(backward.forward.node().kind));
}

}  // namespace shardcheck
