#include "compiler/ops/factors.hpp"

#include "compiler/ops/rules.hpp"

namespace shardcheck {

Factors Factors::alike(int operand_count, int ndim, int uncut_dim) {
  Factors factors;
  factors.result = first_dims(ndim);
  if (uncut_dim >= 0) factors.result[uncut_dim] = uncut;
  factors.operands.assign(operand_count, factors.result);
  return factors;
}

Factors Factors::all_uncut(const TypedNode& typed) {
  Factors factors{.result = std::vector<int>(typed.result().ndim(), uncut)};
  for (int i = 0; i < typed.operand_count(); ++i)
    factors.operands.emplace_back(typed.operand(i).ndim(), uncut);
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

std::vector<int> TypedNode::broadcast_factors(int index, const Shape& shape) const {
  const Shape& own = operand(index).shape;
  std::vector<int> factors(own.size());
  for (size_t dim = 0; dim < own.size(); ++dim) {
    const size_t shared = dim + shape.size() - own.size();
    factors[dim] = own[dim] == shape[shared] ? int(shared) : Factors::uncut;
  }
  return factors;
}

Factors factors_of(const Graph& graph, const Node& node) {
  const TypedNode typed{graph, node};
  return std::visit([&](const auto& primitive) { return rules::factors(primitive, typed); },
                    std::get<Op>(node.kind));
}

Value gradient_of(const Backward& backward, int operand) {
  return std::visit(
      [&]<class Primitive>(const Primitive& primitive) -> Value {
        if constexpr (rules::NeverDifferentiated<Primitive>) {
          throw std::logic_error("a gradient reaches a primitive that has none");
        } else {
          return rules::gradient(primitive, backward, operand);
        }
      },
      std::get<Op>(backward.forward.node().kind));
}

}  // namespace shardcheck
