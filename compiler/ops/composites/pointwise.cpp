#include <cmath>

#include "compiler/ops/composites.hpp"

namespace shardcheck {
namespace {

Value is_equal(Value x, double value) { return map(Function::eq, {x, number(*x.graph, value)}); }

// From 2^52 on, every number is whole, and an infinity has no remainder.
Value if_fractional(Value x, const std::function<Value(Value)>& whole_of) {
  const Value is_small = map(Function::lt, {map(Function::abs, {x}), number(*x.graph, 0x1p52)});
  return where(is_small, whole_of(where(is_small, x, number(*x.graph, 0))), x);
}

Value below(Value x) { return map(Function::floor_div, {x, number(*x.graph, 1)}); }

Value nearest(Value x) {
  const Value lower = below(x);
  const Value halfway = lower + 0.5;
  const Value is_odd = is_equal(map(Function::mod, {lower, number(*x.graph, 2)}), 1);
  const Value goes_up =
      where(is_odd, map(Function::le, {halfway, x}), map(Function::lt, {halfway, x}));
  return where(map(Function::eq, {lower, x}), x, where(goes_up, lower + 1.0, lower));
}

}  // namespace

Value floor(Value x) { return is_floating(x.dtype()) ? if_fractional(detach(x), below) : x; }

Value round(Value x, int64_t decimals) {
  if (!is_floating(x.dtype()) && decimals >= 0) return x;
  const Value wide = widened(detach(x));
  const double scale = std::pow(10.0, std::fabs(double(decimals)));
  const Value rounded = decimals == 0  ? if_fractional(wide, nearest)
                        : decimals > 0 ? if_fractional(wide * scale, nearest) / scale
                                       : if_fractional(wide / scale, nearest) * scale;
  return cast(rounded, x.graph->computed(x.dtype()));
}

Value softplus(Value x, double beta, double threshold) {
  Graph& graph = *x.graph;
  const Value wide = widened(x);
  const Value scaled = detach(wide) * beta;
  const Value is_linear = map(Function::lt, {number(graph, threshold), scaled});
  // log(1 + e) loses the digits of a small e that the sum drops. Their ratio puts them back.
  const Value small = map(Function::exp, {-map(Function::abs, {scaled})});
  const Value sum = small + 1.0;
  const Value kept = where(is_equal(sum, 1), number(graph, 1), sum + -1.0);
  const Value tail =
      where(is_equal(sum, 1), number(graph, 1), map(Function::log, {sum})) * (small / kept);
  const Value value = where(is_linear, detach(wide), (map(Function::relu, {scaled}) + tail) / beta);
  const auto rule = [=](const Backward& backward) {
    const Value at = backward.operand(1) * beta;
    return where(map(Function::lt, {number(*at.graph, threshold), at}), backward.gradient,
                 backward.gradient * map(Function::sigmoid, {at}));
  };
  return cast(with_gradient(value, wide, rule), graph.computed(x.dtype()));
}

}  // namespace shardcheck
