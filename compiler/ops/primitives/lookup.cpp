#include "compiler/ops/rules.hpp"

namespace shardcheck {
namespace {

// The factors of the table that is read or added into. Cutting its indexed dim leaves each rank the
// entries that it holds, and zeros for the rest.
std::vector<int> table_factors(const Shape& table, const Shape& picked, int dim) {
  std::vector<int> factors = first_dims(int(table.size()));
  for (size_t other = 0; other < table.size(); ++other) {
    if (table[other] != picked[other]) factors[other] = Factors::uncut;
  }
  factors[dim] = int(table.size());
  return factors;
}

}  // namespace

Value gather(Value x, int dim, Value index) {
  const Shape shape = broadcast_shapes(with_dim(x.shape(), dim, 1), index.shape());
  return x.graph->add(op::Gather{dim}, {x, index}, {x.dtype(), shape});
}

Factors rules::factors(const op::Gather& gather, const TypedNode& typed) {
  const Shape& picked = typed.result().shape;
  Factors factors{{table_factors(typed.operand(0).shape, picked, gather.dim),
                   typed.broadcast_factors(1, picked)},
                  first_dims(int(picked.size()))};
  factors.indexed = int(picked.size());
  return factors.linear_in_each({0});
}

Value rules::gradient(const op::Gather& gather, const Backward& backward, int /*operand*/) {
  return backward.placed_like(scatter_into_zeros(backward.gradient, gather.dim, backward.operand(1),
                                                 backward.operand_type(0).shape),
                              0);
}

Value scatter_into_zeros(Value values, int dim, Value index, const Shape& shape) {
  return values.graph->add(op::ScatterAdd{dim}, {values, index}, {values.dtype(), shape});
}

Factors rules::factors(const op::ScatterAdd& scatter, const TypedNode& typed) {
  const Shape& picked = typed.operand(0).shape;
  Factors factors{{first_dims(int(picked.size())), typed.broadcast_factors(1, picked)},
                  table_factors(typed.result().shape, picked, scatter.dim)};
  factors.indexed = int(picked.size());
  return factors.linear_in_each({0});
}

Value rules::gradient(const op::ScatterAdd& scatter, const Backward& backward, int /*operand*/) {
  return gather(backward.gradient, scatter.dim, backward.operand(1));
}

Value checked_index(Value index, int64_t limit) {
  if (!is_integer(index.dtype())) {
    throw InputError(text("ids and labels must be int64, not {}", index.dtype()),
                     "make them with randint, or cast(x, int64)");
  }
  if (index.dtype() != DType::int64) index = cast(index, DType::int64);
  return index.graph->add(op::CheckRange{limit}, {index}, index.type());
}

Factors rules::factors(const op::CheckRange& /*check*/, const TypedNode& typed) {
  return Factors::alike(1, typed.result().ndim());
}

}  // namespace shardcheck
