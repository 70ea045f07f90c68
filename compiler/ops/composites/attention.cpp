#include <algorithm>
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

// Query i sees the keys up to i.
double causal_share(double queries, double keys) {
  const double corner = std::min(queries, keys);
  return corner == 0 ? 1 : (corner * (corner + 1) / 2 + (queries - corner) * keys) / queries / keys;
}

// The ids of `x`'s positions, shaped to broadcast against the scores with the positions on `dim`.
Value documents_along(Value ids, Value x, int dim) {
  const bool has_batch = ids.ndim() == 2 && x.ndim() > 2;
  if (!is_integer(ids.dtype()) ||
      ids.shape() != (has_batch ? Shape{x.size(0), x.size(-2)} : Shape{x.size(-2)})) {
    throw InputError(text("`documents` needs an int64 id for each position of {}, but is {}",
                          x.shape(), ids.type()),
                     "it is [batch, seq] or [seq]; where the keys are other positions than the "
                     "queries, write documents=[query_ids, key_ids]");
  }
  std::vector<int> sources(x.ndim(), -1);
  Shape shape(x.ndim(), 1);
  for (const auto& [to, from] : {std::pair(0, has_batch ? 0 : -1), {dim, ids.ndim() - 1}}) {
    sources[to] = from;
    shape[to] = from < 0 ? 1 : ids.size(from);
  }
  return arrange(ids, sources, shape);
}

Value masked_scores(Value q, Value k, const AttentionOptions& options, Value hidden) {
  Graph& graph = *q.graph;
  const Value scaled = q * options.scale.value_or(1 / std::sqrt(double(q.size(-1))));
  Value scores = einsum("...qd,...kd->...qk", {scaled, for_each_query_head(k, q)});
  if (options.causal) {
    scores =
        where(map(Function::le, {iota(graph, k.size(-2)), indices_along(graph, q.size(-2), 0, 2)}),
              scores, hidden);
  }
  if (options.query_documents) {
    scores = where(map(Function::eq, {documents_along(options.query_documents, q, q.dim(-2)),
                                      documents_along(options.key_documents, k, q.dim(-1))}),
                   scores, hidden);
  }
  const Value mask = options.mask;
  if (!mask) return scores;
  if (broadcast_shapes(scores.shape(), mask.shape()) != scores.shape() ||
      is_integer(mask.dtype())) {
    throw InputError(text("the mask must be boolean or floating and broadcast to {}, but is {}",
                          scores.shape(), mask.type()));
  }
  return mask.dtype() == DType::boolean ? where(mask, scores, hidden) : scores + mask;
}

}  // namespace

Attention attention(Value q, Value k, Value v, const AttentionOptions& options) {
  check_attention(q, k, v);
  Graph& graph = *q.graph;
  graph.origins().set_share_of_scores(
      graph.context.origin,
      options.causal ? causal_share(double(q.size(-2)), double(k.size(-2))) : 1);
  Value weights;
  Value lse;
  {
    const Restore fused(graph.context.within_fused_kernel, true);
    const Value hidden = number(graph, -HUGE_VAL);
    Value scores = masked_scores(q, k, options, hidden);
    const int keys = scores.dim(-1);
    Value blind;
    if (!options.mask && !options.query_documents) {
      weights = softmax(scores, keys);
    } else {
      // As in torch, a query that may see no key gets zeros, and not NaN.
      blind = map(Function::eq, {reduce(detach(scores), Reduction::max, {keys}, true), hidden});
      const Value zero = number(graph, 0);
      scores = where(blind, zero, scores);
      weights = cast(where(blind, zero, softmax(scores, keys)), q.dtype());
    }
    if (options.gives_lse) {
      lse = logsumexp(widened(scores), {keys}, true);
      lse = squeeze(blind ? where(blind, hidden, lse) : lse, {keys});
    }
    v = for_each_query_head(v, q);
  }
  // The kernel stores both of its results.
  return {matmul(weights, v), lse ? map(Function::copy, {lse}) : lse};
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
