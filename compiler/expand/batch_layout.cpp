#include "compiler/expand/batch_layout.hpp"

#include <algorithm>

#include "compiler/ops/factors.hpp"

namespace shardcheck {
namespace {

// The batch lies within `dim`, inside a factor of `outer`. If it is `routed`, that dim has the rows
// of a `dispatch`, each of which belongs to one row of the batch.
struct Tracked {
  enum class State : uint8_t { absent, found, routed, mixed };

  State state = State::absent;
  int dim = 0;
  int64_t outer = 1;
  int64_t batch = 0;

  bool operator==(const Tracked&) const = default;
};

constexpr Tracked mixed{Tracked::State::mixed};

int64_t flat_outer(const Tracked& tracked, const Shape& shape) {
  return element_count({shape.begin(), shape.begin() + tracked.dim}) * tracked.outer;
}

Tracked through_reshape(const Tracked& tracked, const Shape& from, const Shape& to) {
  if (tracked.state == Tracked::State::routed)
    return tracked.dim == 0 && !to.empty() && from[0] == to[0] ? tracked : mixed;
  const int64_t outer = flat_outer(tracked, from);
  int64_t before = 1;
  for (int dim = 0; dim < int(to.size()) && element_count(to) > 0 && outer % before == 0;
       before *= to[dim++]) {
    if (to[dim] % (outer / before * tracked.batch) == 0)
      return {.state = tracked.state, .dim = dim, .outer = outer / before, .batch = tracked.batch};
  }
  return mixed;
}

Tracked through_primitive(const Graph& graph, const Node& node, const std::vector<Tracked>& known) {
  Tracked result;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    Tracked own = known[node.operands[i]];
    if (own.state == Tracked::State::absent) continue;
    if (own == mixed) return mixed;
    if (node.as<op::Reshape>())
      return through_reshape(own, graph[node.operands[0]].type.shape, node.type.shape);
    const Factors factors = factors_of(graph, node);
    const int factor = factors.operands[i][own.dim];
    own.dim = int(std::ranges::find(factors.result, factor) - factors.result.begin());
    if (factor == Factors::uncut || own.dim == node.type.ndim()) return mixed;
    if (result.state != Tracked::State::absent && result != own) return mixed;
    result = own;
  }
  return result;
}

Tracked through_routing(const Graph& graph, const Node& node, const std::vector<Tracked>& known) {
  constexpr Tracked absent;
  constexpr Tracked routed{Tracked::State::routed};
  const Tracked& x = known[node.operands[0]];
  if (node.as<node::Route>())
    return x.state == Tracked::State::found ? routed : x == absent ? absent : mixed;
  const Tracked& ids = known[graph[node.operands[1]].operands[0]];
  if (ids.state != Tracked::State::found) return ids == absent && x == absent ? absent : mixed;
  if (node.as<node::Dispatch>()) return x == absent || x == ids ? routed : mixed;
  return x == absent || x == routed ? ids : mixed;
}

}  // namespace

std::vector<std::optional<BatchLayout>> find_batch_layouts(const Graph& graph) {
  std::vector<Tracked> known(graph.size());
  std::vector<std::optional<BatchLayout>> layouts(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const Section& section = graph.sections()[node.section];
    if (node.as<node::Input>() && node.type.count() > 0 && node.type.ndim() > 0) {
      known[id] = {.state = Tracked::State::found, .batch = node.type.shape[0]};
    } else if (!section.in_body() || section.backward) {
      continue;
    } else if (node.as<Op>()) {
      known[id] = through_primitive(graph, node, known);
    } else if (node.as<node::Route>() || node.as<node::Dispatch>() || node.as<node::Undispatch>()) {
      known[id] = through_routing(graph, node, known);
    } else if (node.is_transparent()) {
      known[id] = known[node.operands[0]];
    }
    if (known[id].state == Tracked::State::found)
      layouts[id] = {flat_outer(known[id], node.type.shape), known[id].batch};
  }
  return layouts;
}

}  // namespace shardcheck
