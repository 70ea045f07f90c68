#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

void check_features(Value x, int64_t dim, Value weight, Value bias) {
  for (const Value& given : {weight, bias}) {
    if (given && given.shape() != Shape{x.size(dim)}) {
      throw InputError(text("the weight and bias for {} must have the shape [{}], not {}",
                            x.shape(), x.size(dim), given.shape()));
    }
  }
}

Value scaled_and_shifted(Value normed, Value weight, Value bias) {
  if (weight) normed = normed * weight;
  return bias ? normed + bias : normed;
}

// The squares are float32 for a two-byte `x`, but what the backward pass keeps is of `dtype`.
Value over_root_mean_square(Value x, double eps, DType dtype) {
  const Value squares = map(Function::mul, {x, x}, arithmetic_type(dtype));
  const Value mean_square = reduce(squares, Reduction::avg, {x.dim(-1)}, true);
  return map(Function::mul, {x, map(Function::rsqrt, {mean_square + eps})}, dtype);
}

// Undoes the partial sum: every rank takes its own for the total.
Value own_sum(Value x, const std::vector<int>& dims) {
  const Value sum = reduce(x, Reduction::sum, dims, true);
  return x.graph->add(node::Whole{.by_pretending = true}, {sum}, sum.type());
}

}  // namespace

Value layer_norm(Value x, Value weight, Value bias, double eps) {
  check_features(x, -1, weight, bias);
  const Value wide = widened(x);
  const Value centred = wide - reduce(wide, Reduction::avg, {x.dim(-1)}, true);
  return scaled_and_shifted(over_root_mean_square(centred, eps, x.dtype()), weight, bias);
}

Value rms_norm(Value x, Value weight, double eps) {
  check_features(x, -1, weight, {});
  require_floating(x);
  return scaled_and_shifted(over_root_mean_square(x, eps, x.dtype()), weight, {});
}

BatchNorm batch_norm(Value x, Value weight, Value bias, double eps, bool synchronised) {
  Graph& graph = *x.graph;
  if (x.ndim() < 2)
    throw InputError(text("batch_norm takes [batch, channels, ...], not {}", x.shape()));
  check_features(x, 1, weight, bias);
  std::vector<int> dims = first_dims(x.ndim());
  dims.erase(dims.begin() + 1);
  const int64_t samples = element_count(with_dim(x.shape(), 1, 1));
  if (samples == 1)
    throw InputError(
        text("batch_norm needs more than one value for each channel of {}", x.shape()));

  Value wide = widened(x);
  Value count = number(graph, double(samples));
  if (!synchronised) {
    wide = graph.add(node::Whole{}, {wide}, wide.type());
    count = own_sum(map(Function::eq, {wide, wide}, wide.dtype()), dims);
  }
  const auto mean_of = [&](Value values) {
    if (synchronised) return reduce(values, Reduction::avg, dims, true);
    return own_sum(values, dims) / count;
  };
  // Unsynchronised, the gradients of the statistics stay on their rank too.
  const auto as_used = [&](Value statistic) {
    return synchronised
               ? statistic
               : graph.add(node::Whole{.by_pretending = true}, {statistic}, statistic.type());
  };
  const auto by_channel = [&](Value vector) {
    for (int dim = 2; vector && dim < x.ndim(); ++dim) vector = unsqueeze(vector, -1);
    return vector;
  };
  const Value mean = mean_of(wide);
  const Value centred = wide - as_used(mean);
  const Value variance = mean_of(centred * centred);
  const Value normed = centred * as_used(map(Function::rsqrt, {variance + eps}));
  return {
      .result = cast(scaled_and_shifted(normed, by_channel(weight), by_channel(bias)), x.dtype()),
      .mean = mean,
      .variance = variance,
      .count = count};
}

}  // namespace shardcheck
