#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// Torch lets an index be shorter than the tensor on the other dims, and uses only that corner.
Value corner(Value x, const Shape& shape, int uncut_dim) {
  const auto refusal = [&, given = x.shape()] {
    return InputError(text("an index of shape {} does not fit a tensor of shape {}", shape, given));
  };
  if (x.ndim() != int(shape.size())) throw refusal();
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (dim == uncut_dim) continue;
    if (shape[dim] > x.size(dim)) throw refusal();
    x = slice(x, dim, 0, shape[dim]);
  }
  return x;
}

Value with_leading_dims(Value x, int ndim) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), ndim - x.ndim(), 1);
  return expand(x, shape);
}

}  // namespace

Value embedding(Value ids, Value table) {
  if (table.ndim() != 2 || is_floating(ids.dtype())) {
    throw InputError(text("embedding takes int64 ids and then a table of two dims, not {} and {}",
                          ids.type(), table.type()));
  }
  if (ids.ndim() == 0) return squeeze(embedding(unsqueeze(ids, 0), table), {0});
  const Value index = unsqueeze(checked_index(ids, table.size(0)), -1);
  return gather(with_leading_dims(table, index.ndim()), ids.ndim() - 1, index);
}

Value gather_elements(Value x, int dim, Value index) {
  const Value used = corner(x, index.shape(), dim);
  return gather(used, dim, checked_index(index, x.size(dim)));
}

Value index_select(Value x, int dim, Value index) {
  if (index.ndim() > 1)
    throw InputError(text("the index must have one dim, not the shape {}", index.shape()));
  const Value ids = checked_index(flatten(index, 0, -1), x.size(dim));
  std::vector<int> sources(x.ndim(), -1);
  sources[dim] = 0;
  return gather(x, dim, arrange(ids, sources, with_dim(Shape(x.ndim(), 1), dim, ids.size(0))));
}

Value scatter_add(Value x, int dim, Value index, Value values) {
  const Shape reached = corner(x, index.shape(), dim).shape();
  const Value added = cast(corner(values, index.shape(), -1), x.dtype());
  Value sums = scatter_into_zeros(added, dim, checked_index(index, x.size(dim)), reached);
  for (int other = 0; other < x.ndim(); ++other) sums = pad(sums, {other}, x.size(other));
  return x + sums;
}

Value one_hot(Value ids, int64_t classes) {
  const Value id = unsqueeze(checked_index(ids, classes), -1);
  return map(Function::eq, {id, iota(*ids.graph, classes)}, DType::int64);
}

Value bincount(Value ids, Value weights, int64_t bins) {
  if (ids.ndim() == 0 || (weights && weights.shape() != ids.shape()))
    throw InputError(text(
        "bincount takes ids with at least one dim, and weights of their shape, {}", ids.shape()));
  const Value terms =
      !weights ? full(*ids.graph, {DType::int64, ids.shape()}, 1)
               : cast(weights, is_floating(weights.dtype()) ? ids.graph->computed(weights.dtype())
                                                            : ids.graph->float_type);
  const Shape shape = with_dim(Shape(ids.ndim(), 1), 0, bins);
  return reshape(scatter_into_zeros(terms, 0, checked_index(ids, bins), shape), {bins});
}

}  // namespace shardcheck
