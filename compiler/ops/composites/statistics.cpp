#include <algorithm>
#include <cmath>

#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// The shift keeps exp finite and cancels in the result, so it needs no gradient.
Value shifted_by_maximum(Value x, int dim) {
  const Value wide = widened(x);
  return x.size(dim) == 0 ? wide : wide - reduce(detach(wide), Reduction::max, {dim}, true);
}

}  // namespace

void require_floating(Value x) {
  if (!is_floating(x.dtype())) {
    throw InputError(text("this needs a floating tensor, not {}", x.type()),
                     "cast(x, float) first");
  }
}

Value widened(Value x) {
  require_floating(x);
  return cast(x, arithmetic_type(x.graph->computed(x.dtype())));
}

Value variance(Value x, const std::vector<int>& dims, double correction, bool keep_dims) {
  double count = 1;
  for (const int dim : dims) count *= double(x.size(dim));
  const Value wide = widened(x);
  const Value centred = wide - reduce(wide, Reduction::avg, dims, true);
  const Value squares = reduce(centred * centred, Reduction::sum, dims, keep_dims);
  return cast(squares / std::max(count - correction, 0.0), x.dtype());
}

Value logsumexp(Value x, const std::vector<int>& dims, bool keep_dims) {
  if (!is_floating(x.dtype())) x = cast(x, x.graph->float_type);
  const Value wide = widened(x);
  const Value largest = reduce(detach(wide), Reduction::max, dims, true);
  const Value is_infinite =
      map(Function::eq, {map(Function::abs, {largest}), number(*x.graph, HUGE_VAL)});
  const Value shift = where(is_infinite, number(*x.graph, 0), largest);
  const Value total = reduce(map(Function::exp, {wide - shift}), Reduction::sum, dims, true);
  const Value result = cast(map(Function::log, {total}) + shift, x.dtype());
  return keep_dims ? result : squeeze(result, dims);
}

// With `dim` sharded, this costs two small all_reduces (a max and a sum) and never gathers x.
Value vector_norm(Value x, double p, const std::vector<int>& dims, bool keep_dims) {
  Graph& graph = *x.graph;
  const Value sizes = map(Function::abs, {widened(x)});
  const DType type = graph.computed(x.dtype());
  if (std::isinf(p))
    return cast(reduce(sizes, p > 0 ? Reduction::max : Reduction::min, dims, keep_dims), type);
  const Value powers = p == 0   ? cast(map(Function::ne, {sizes, number(graph, 0)}), sizes.dtype())
                       : p == 1 ? sizes
                       : p == 2 ? sizes * sizes
                                : map(Function::pow, {sizes, number(graph, p)});
  const Value total = reduce(powers, Reduction::sum, dims, keep_dims);
  if (p == 0 || p == 1) return cast(total, type);
  // As in torch, the gradient at zero is zero, though the root is infinitely steep there.
  const Value is_zero = map(Function::eq, {total, number(graph, 0)});
  const Value safe = where(is_zero, number(graph, 1), total);
  const Value root =
      p == 2 ? map(Function::sqrt, {safe}) : map(Function::pow, {safe, number(graph, 1 / p)});
  return cast(where(is_zero, number(graph, 0), root), type);
}

// Each round doubles the run that an element has multiplied. Nothing divides, so zeros are safe.
Value cumprod(Value x, int dim) {
  Value products = cast(x, arithmetic_type(x.graph->computed(x.dtype())));
  const int64_t length = x.size(dim);
  for (int64_t run = 1; run < length; run *= 2)
    products = products * pad(slice(products, dim, 0, length - run),
                              {.dim = dim, .start = run, .value = 1}, length);
  return is_floating(x.dtype()) ? cast(products, x.graph->computed(x.dtype())) : products;
}

Value softmax(Value x, int dim) {
  const Value raised = map(Function::exp, {shifted_by_maximum(x, dim)});
  return map(Function::div, {raised, reduce(raised, Reduction::sum, {dim}, true)}, x.dtype());
}

Value log_softmax(Value x, int dim) {
  const Value shifted = shifted_by_maximum(x, dim);
  const Value total = reduce(map(Function::exp, {shifted}), Reduction::sum, {dim}, true);
  return cast(shifted - map(Function::log, {total}), x.dtype());
}

}  // namespace shardcheck
