#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// The row-major number, in a tensor of shape `whole`, of each element of a box within it.
Value element_numbers(Graph& graph, const Shape& box, const Shape& whole, const Shape& corner) {
  const Shape strides = dense_strides(whole);
  Value numbers = full(graph, {DType::int64, {}}, 0);
  for (int dim = 0; dim < int(box.size()); ++dim) {
    const Value index =
        indices_along(graph, box[dim], dim, int(box.size())) + integer_constant(graph, corner[dim]);
    numbers = numbers + index * integer_constant(graph, strides[dim]);
  }
  return numbers;
}

Value numbers_of_piece(const Arguments& a, ExprSite& site) {
  const Value x = a.x();
  if (!site.rank)
    throw InputError(
        "`piece` is for a `local` block: elsewhere the mask is the whole tensor's already");
  if (site.context->microbatch_count() > 1)
    throw InputError("`piece` cannot be used with microbatches");
  const Object::List& dims = a["piece"].list("`piece`");
  Shape whole = a.has("whole") ? a.integers("whole") : x.shape();
  if (int(dims.size()) != x.ndim() || int(whole.size()) != x.ndim()) {
    throw InputError(text("`piece` and `whole` need an item for each dim of {}", x.shape()),
                     "for example: piece=[dp, none, tp]");
  }
  const Mesh& mesh = site.rank->mesh;
  Shape corner;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    const Axes axes = dims[dim].as<Object::None>() ? Axes{} : axes_named(dims[dim], site);
    Cuts cuts;
    for (const int axis : axes) cuts.push_back({axis});
    site.rank->index_in(axes);
    if (!a.has("whole")) whole[dim] *= mesh.group_size(axes);
    check_shape(whole);
    const Segments held = piece_segments(whole[dim], cuts, mesh, site.rank->rank);
    if (total_length(held) != x.size(dim))
      throw InputError(text("{} is not this rank's piece of {}", x.shape(), whole));
    corner.push_back(held.empty() ? 0 : held[0].start);
  }
  return element_numbers(site.graph, x.shape(), whole, corner);
}

}  // namespace

Object dropout(const Arguments& a, ExprSite& site) {
  const Value x = a.x();
  const double p = a.number("p", 0.5);
  if (p < 0 || p > 1) throw InputError("`p` must be from 0 to 1");
  require_floating(x);
  if (p == 0 || !a.boolean("training", true)) return x;
  Graph& graph = site.graph;
  const uint64_t key =
      random_key(a, site, a.has("seed") ? std::optional(a.integer("seed")) : std::nullopt);
  Value numbers = a.has("piece") ? numbers_of_piece(a, site)
                                 : element_numbers(graph, x.shape(), x.shape(), Shape(x.ndim()));
  if (site.context && !site.rank)
    numbers = site.context->full_batch_numbers(x, numbers, random_key(a, site));
  const Value drawn = draw({op::Distribution::uniform, key}, {DType::float64, x.shape()},
                           step_number(graph), numbers);
  return x * map(Function::le, {number(graph, p), drawn}) * (p < 1 ? 1 / (1 - p) : 0);
}

}  // namespace shardcheck
