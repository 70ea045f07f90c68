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
  return cast(x, arithmetic_type(x.dtype()));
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
