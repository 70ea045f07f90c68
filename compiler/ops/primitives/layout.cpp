#include "compiler/ops/rules.hpp"

namespace shardcheck {

Value reshape(Value x, const Shape& shape) {
  check_shape(shape);
  if (element_count(shape) != x.type().count()) {
    throw InputError(text("cannot reshape {} to {}: {} elements are not {}", x.shape(), shape,
                          x.type().count(), element_count(shape)));
  }
  return shape == x.shape() ? x : x.graph->add(op::Reshape{}, {x}, {x.dtype(), shape});
}

Factors rules::factors(const op::Reshape& /*reshape*/, const TypedNode& typed) {
  return Factors::all_uncut(typed);
}

Value rules::gradient(const op::Reshape& /*reshape*/, const Backward& backward, int /*operand*/) {
  return reshape(backward.gradient, backward.operand_type(0).shape);
}

Value arrange(Value x, const std::vector<int>& sources, const Shape& shape) {
  if (sources == first_dims(x.ndim())) return x;
  return x.graph->add(op::Arrange{sources}, {x}, {x.dtype(), shape});
}

Factors rules::factors(const op::Arrange& arrange, const TypedNode& typed) {
  Factors factors{{std::vector<int>(typed.operand(0).ndim(), Factors::uncut)},
                  first_dims(typed.result().ndim())};
  for (const int dim : factors.result) {
    if (arrange.sources[dim] >= 0) factors.operands[0][arrange.sources[dim]] = dim;
  }
  return factors.moving_elements();
}

Value rules::gradient(const op::Arrange& arrange, const Backward& backward, int /*operand*/) {
  const Shape& shape = backward.operand_type(0).shape;
  std::vector<int> repeated;
  std::vector<int> sources(shape.size(), -1);
  for (int dim = 0; dim < backward.gradient.ndim(); ++dim) {
    if (arrange.sources[dim] >= 0) {
      sources[arrange.sources[dim]] = dim - int(repeated.size());
    } else if (backward.gradient.size(dim) != 1) {
      repeated.push_back(dim);
    }
  }
  const Value summed =
      repeated.empty() ? backward.gradient : reduce(backward.gradient, Reduction::sum, repeated);
  return shardcheck::arrange(summed, sources, shape);
}

Value slice(Value x, int dim, int64_t start, int64_t length, int64_t step) {
  if (length == x.size(dim)) return x;
  const op::Slice op{dim, length == 0 ? 0 : start, length <= 1 ? 1 : step};
  return x.graph->add(op, {x}, {x.dtype(), with_dim(x.shape(), dim, length)});
}

Factors rules::factors(const op::Slice& slice, const TypedNode& typed) {
  return Factors::alike(1, typed.result().ndim(), slice.dim).moving_elements();
}

Value rules::gradient(const op::Slice& slice, const Backward& backward, int /*operand*/) {
  return pad(backward.gradient, {slice.dim, slice.start, slice.step},
             backward.operand_type(0).shape[slice.dim]);
}

Value pad(Value x, const op::Pad& where, int64_t length) {
  if (length == x.size(where.dim)) return x;
  return x.graph->add(where, {x}, {x.dtype(), with_dim(x.shape(), where.dim, length)});
}

Factors rules::factors(const op::Pad& pad, const TypedNode& typed) {
  Factors factors = Factors::alike(1, typed.result().ndim(), pad.dim);
  return pad.value == 0 ? factors.moving_elements() : factors;
}

Value rules::gradient(const op::Pad& pad, const Backward& backward, int /*operand*/) {
  return slice(backward.gradient, pad.dim, pad.start, backward.operand_type(0).shape[pad.dim],
               pad.step);
}

Value concat(const std::vector<Value>& parts, int dim) {
  TensorType type{parts[0].dtype(), with_dim(parts[0].shape(), dim, 0)};
  const Shape others = type.shape;
  for (const Value& part : parts) {
    if (part.ndim() != type.ndim() || with_dim(part.shape(), dim, 0) != others) {
      throw InputError(text("cannot join {} and {} along dim {}: the other dims must be equal",
                            parts[0].shape(), part.shape(), dim));
    }
    type.dtype = promote(type.dtype, part.dtype());
    type.shape[dim] += part.size(dim);
    check_shape(type.shape);
  }
  std::vector<Value> alike = parts;
  for (Value& part : alike) part = cast(part, type.dtype);
  return alike.size() == 1 ? alike[0] : parts[0].graph->add(op::Concat{dim}, alike, type);
}

Factors rules::factors(const op::Concat& concat, const TypedNode& typed) {
  return Factors::alike(typed.operand_count(), typed.result().ndim(), concat.dim).moving_elements();
}

Value rules::gradient(const op::Concat& concat, const Backward& backward, int operand) {
  int64_t start = 0;
  for (int i = 0; i < operand; ++i) start += backward.operand_type(i).shape[concat.dim];
  return slice(backward.gradient, concat.dim, start,
               backward.operand_type(operand).shape[concat.dim]);
}

Value unfold(Value x, const op::Unfold& how, int64_t window) {
  const int64_t reach = (window - 1) * how.dilation + 1;
  if (window < 1 || reach > x.size(how.dim)) {
    throw InputError(text("a window of {} does not fit dim {} of {}", reach, how.dim, x.shape()));
  }
  Shape shape = with_dim(x.shape(), how.dim, (x.size(how.dim) - reach) / how.step + 1);
  shape.push_back(window);
  return x.graph->add(how, {x}, {x.dtype(), shape});
}

Factors rules::factors(const op::Unfold& unfold, const TypedNode& typed) {
  Factors factors = Factors::alike(1, typed.operand(0).ndim(), unfold.dim);
  factors.result.push_back(Factors::uncut);
  return factors.moving_elements();
}

Value rules::gradient(const op::Unfold& unfold, const Backward& backward, int /*operand*/) {
  const Value g = backward.gradient;
  return g.graph->add(op::Fold{unfold.dim, unfold.step, unfold.dilation}, {g},
                      {g.dtype(), backward.operand_type(0).shape});
}

Factors rules::factors(const op::Fold& fold, const TypedNode& typed) {
  Factors factors = Factors::alike(1, typed.result().ndim(), fold.dim);
  factors.operands[0].push_back(Factors::uncut);
  return factors.linear_together();
}

}  // namespace shardcheck
