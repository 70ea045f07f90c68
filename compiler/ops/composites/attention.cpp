#include <cmath>

#include "compiler/ops/composites.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

void check_attention(Value q, Value k, Value v) {
  const bool fits = q.ndim() >= 2 && k.ndim() == q.ndim() && v.ndim() == q.ndim() &&
                    q.size(-1) == k.size(-1) && k.size(-2) == v.size(-2);
  const auto shares_heads = [&](Value x) {
    return q.ndim() < 3 || q.size(-3) == x.size(-3) ||
           (x.size(-3) > 0 && q.size(-3) % x.size(-3) == 0);
  };
  if (!fits || !shares_heads(k) || !shares_heads(v)) {
    throw InputError(
        text("attention cannot take q {}, k {} and v {}", q.shape(), k.shape(), v.shape()),
        "each is [batch, heads, seq, dim], and the heads of k and v divide those of q");
  }
  require_floating(q);
}

Value for_each_query_head(Value x, Value q) {
  if (q.ndim() < 3 || x.size(-3) == q.size(-3)) return x;
  return repeat_interleave(x, x.dim(-3), q.size(-3) / x.size(-3));
}

}  // namespace

Value attention(Value q, Value k, Value v, bool causal, std::optional<double> scale, Value mask) {
  check_attention(q, k, v);
  Graph& graph = *q.graph;
  Value weights;
  {
    const Restore fused(graph.context.within_fused_kernel, true);
    const Value scaled = q * scale.value_or(1 / std::sqrt(double(q.size(-1))));
    Value scores = einsum("...qd,...kd->...qk", {scaled, for_each_query_head(k, q)});
    const Value hidden = number(graph, -HUGE_VAL);
    if (causal) {
      scores = where(
          map(Function::le, {iota(graph, k.size(-2)), indices_along(graph, q.size(-2), 0, 2)}),
          scores, hidden);
    }
    if (!mask) {
      weights = softmax(scores, scores.dim(-1));
    } else {
      if (broadcast_shapes(scores.shape(), mask.shape()) != scores.shape() ||
          mask.dtype() == DType::int64) {
        throw InputError(text("the mask must be boolean or floating and broadcast to {}, but is {}",
                              scores.shape(), mask.type()));
      }
      scores = mask.dtype() == DType::boolean ? where(mask, scores, hidden) : scores + mask;
      // As in torch, a query that may see no key gets zeros, and not NaN.
      const Value blind = map(
          Function::eq, {reduce(detach(scores), Reduction::max, {scores.dim(-1)}, true), hidden});
      const Value zero = number(graph, 0);
      weights =
          cast(where(blind, zero, softmax(where(blind, zero, scores), scores.dim(-1))), q.dtype());
    }
    v = for_each_query_head(v, q);
  }
  return matmul(weights, v);
}

Value rope(Value x, Value positions, double base) {
  Graph& graph = *x.graph;
  if (x.ndim() != 4 || x.size(3) % 2 != 0) {
    throw InputError(
        text("rope takes [batch, heads, seq, dim] with an even dim, not {}", x.shape()));
  }
  require_floating(x);
  if (!positions) positions = iota(graph, x.size(2));
  if (positions.shape() != Shape{x.size(2)} && positions.shape() != Shape{x.size(0), x.size(2)}) {
    throw InputError(text("`positions` must have the shape [{0}] or [{1}, {0}], not {2}", x.size(2),
                          x.size(0), positions.shape()));
  }
  const int64_t half = x.size(3) / 2;
  const Value exponents = cast(iota(graph, half), DType::float64) / -double(half);
  const Value rates = map(Function::pow, {number(graph, base), exponents});
  Value angles = unsqueeze(positions, -1) * rates;
  if (positions.ndim() == 2) angles = unsqueeze(angles, 1);
  const Value cosine = map(Function::cos, {angles}, x.dtype());
  const Value sine = map(Function::sin, {angles}, x.dtype());
  const Value first = slice(x, 3, 0, half);
  const Value second = slice(x, 3, half, half);
  return concat({first * cosine - second * sine, first * sine + second * cosine}, 3);
}

}  // namespace shardcheck
