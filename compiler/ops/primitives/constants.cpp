#include <numeric>

#include "compiler/ops/rules.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck {

std::vector<int> first_dims(int count) {
  std::vector<int> dims(count);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

Value full(Graph& graph, const TensorType& type, double value) {
  const int64_t integer =
      type.dtype == DType::boolean ? convert<uint8_t>(value) : convert<int64_t>(value);
  return graph.add(op::Full{value, integer}, {}, type);
}

Value number(Graph& graph, double value) {
  const Value made = full(graph, {DType::float64, {}}, value);
  made.node().is_number = true;
  return made;
}

Value integer_constant(Graph& graph, int64_t value, DType dtype) {
  const Value made = graph.add(op::Full{double(value), value}, {}, {dtype, {}});
  made.node().is_number = true;
  return made;
}

Factors rules::factors(const op::Full& /*full*/, const TypedNode& typed) {
  return Factors::alike(0, typed.result().ndim());
}

Value iota(Graph& graph, int64_t count) {
  return graph.add(op::Iota{}, {}, {DType::int64, {count}});
}

Factors rules::factors(const op::Iota& /*iota*/, const TypedNode& typed) {
  return Factors::all_uncut(typed);
}

Value literal(Graph& graph, Tensor values) {
  const TensorType type = values.type();
  return graph.add(op::Literal{std::move(values)}, {}, type);
}

Factors rules::factors(const op::Literal& /*literal*/, const TypedNode& typed) {
  return Factors::all_uncut(typed);
}

Value step_number(Graph& graph) { return graph.add(node::StepNumber{}, {}, {DType::int64, {}}); }

Value draw(const op::Random& random, const TensorType& type, Value step, Value index) {
  return step.graph->add(random, index ? std::vector{step, index} : std::vector{step}, type);
}

Factors rules::factors(const op::Random& /*random*/, const TypedNode& typed) {
  if (typed.operand_count() == 1)
    return {{{}}, std::vector<int>(typed.result().ndim(), Factors::uncut)};
  return {{{}, typed.broadcast_factors(1, typed.result().shape)},
          first_dims(typed.result().ndim())};
}

}  // namespace shardcheck
