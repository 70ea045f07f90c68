#include "compiler/ops/rules.hpp"

namespace shardcheck {
namespace {

// Puts back the dims that a reduction removed, with the sizes that they have in `shape`.
Value restored(Value reduced, const std::vector<int>& dims, const Shape& shape) {
  std::vector<int> sources(shape.size(), -1);
  for (int dim = 0, kept = 0; dim < int(shape.size()); ++dim) {
    if (!contains(dims, dim)) sources[dim] = kept++;
  }
  return arrange(reduced, sources, shape);
}

Shape with_ones(Shape shape, const std::vector<int>& dims) {
  for (const int dim : dims) shape[dim] = 1;
  return shape;
}

DType summed_type(Value x) {
  return is_floating(x.dtype()) ? x.graph->computed(x.dtype()) : DType::int64;
}

}  // namespace

Value reduce(Value x, Reduction reduction, const std::vector<int>& dims, bool keep_dims) {
  if (is_float8(x.dtype())) x = cast(x, summed_type(x));
  Shape shape;
  int64_t count = 1;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (contains(dims, dim)) {
      count *= x.size(dim);
    } else {
      shape.push_back(x.size(dim));
    }
  }
  const bool sums = adds(reduction);
  if (!sums && count == 0)
    throw InputError(text("an empty dim of {} has no {}", x.shape(), reduction));
  if (reduction == Reduction::avg && !is_floating(x.dtype())) {
    throw InputError(text("cannot take the mean of {} values", x.dtype()), "cast(x, float) first");
  }
  const op::Reduce op{sums ? Reduction::sum : reduction, dims,
                      reduction == Reduction::avg ? count : 1};
  const Value reduced = x.graph->add(op, {x}, {sums ? summed_type(x) : x.dtype(), shape});
  return keep_dims ? restored(reduced, dims, with_ones(x.shape(), dims)) : reduced;
}

Factors rules::factors(const op::Reduce& reduce, const TypedNode& typed) {
  Factors factors = Factors::alike(1, typed.operand(0).ndim());
  std::erase_if(factors.result, [&](int dim) { return contains(reduce.dims, dim); });
  factors.reduction = reduce.reduction;
  return typed.operand(0).dtype == DType::boolean ? factors : factors.linear_together();
}

Value rules::gradient(const op::Reduce& reduce, const Backward& backward, int /*operand*/) {
  const Shape& shape = backward.operand_type(0).shape;
  Value g = backward.gradient;
  if (reduce.reduction == Reduction::sum) {
    if (reduce.divisor != 1) g = g.graph->add(node::MeanShare{}, {g}, g.type());
    return reduce.dims.empty() ? g : backward.placed_like(restored(g, reduce.dims, shape), 0);
  }
  // As in torch, elements that tie share the gradient equally.
  const Shape kept = with_ones(shape, reduce.dims);
  const Value wins =
      map(Function::eq, {backward.operand(0), restored(backward.result(), reduce.dims, kept)});
  return restored(g / shardcheck::reduce(wins, Reduction::sum, reduce.dims), reduce.dims, kept) *
         wins;
}

Value sum_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int lead = x.ndim() - int(shape.size());
  std::vector<int> summed = first_dims(lead);
  std::vector<int> stretched;
  for (int dim = 0; dim < int(shape.size()); ++dim) {
    if (shape[dim] == x.size(lead + dim)) continue;
    summed.push_back(lead + dim);
    stretched.push_back(dim);
  }
  return restored(reduce(x, Reduction::sum, summed), stretched, shape);
}

Value cumsum(Value x, int dim, bool reverse) {
  x = cast(x, summed_type(x));
  return x.graph->add(op::Cumsum{.dim = dim, .reverse = reverse}, {x}, x.type());
}

Factors rules::factors(const op::Cumsum& cumsum, const TypedNode& typed) {
  return Factors::alike(1, typed.result().ndim(), cumsum.dim).linear_together();
}

Value rules::gradient(const op::Cumsum& cumsum, const Backward& backward, int /*operand*/) {
  return shardcheck::cumsum(backward.gradient, cumsum.dim, !cumsum.reverse);
}

Value top_indices(Value x, int dim, int64_t count, bool largest) {
  if (count < 0 || count > x.size(dim)) {
    throw InputError(
        text("cannot take {} of the {} along dim {}", count, counted(x.size(dim), "element"), dim));
  }
  return x.graph->add(op::TopIndices{.dim = dim, .largest = largest}, {x},
                      {DType::int64, with_dim(x.shape(), dim, count)});
}

Factors rules::factors(const op::TopIndices& top, const TypedNode& typed) {
  return Factors::alike(1, typed.result().ndim(), top.dim);
}

}  // namespace shardcheck
