#include "compiler/ops/routing.hpp"

#include <unordered_set>

#include "compiler/ops/factors.hpp"
#include "compiler/ops/primitives.hpp"

namespace shardcheck {
namespace {

// The ids as the spec named them, before they were checked or entered a section.
Value given_ids(Value ids) {
  while (ids.node().as<op::CheckRange>() || ids.node().as<node::Enter>())
    ids.id = ids.node().operands[0];
  return ids;
}

// The operands whose dim 0 becomes that of the result.
std::vector<int> operands_with_same_rows(const Graph& graph, const Node& node) {
  if (node.is_transparent()) return {node.operands[0]};
  if (!node.as<Op>() || node.type.ndim() == 0) return {};
  std::vector<int> found;
  const Factors factors = factors_of(graph, node);
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Shape& shape = graph[node.operands[i]].type.shape;
    if (shape.empty() || shape[0] != node.type.shape[0]) continue;
    if (node.as<op::Reshape>() ||
        (factors.result[0] != Factors::uncut && factors.operands[i][0] == factors.result[0]))
      found.push_back(node.operands[i]);
  }
  return found;
}

}  // namespace

Value route(Value ids, int64_t experts, Value tokens) {
  Graph& graph = *ids.graph;
  ids = given_ids(ids);
  const std::tuple key(graph.context.section, ids.id, experts);
  if (!graph.routes.contains(key)) {
    std::vector<Value> operands{checked_index(ids, experts)};
    if (tokens) operands.push_back(tokens);
    graph.routes[key] =
        graph.add(node::Route{experts}, operands, {DType::int64, {ids.type().count()}}).id;
  }
  return graph.value(graph.routes.at(key));
}

// A gradient's route stays in the forward section. Only its number is used, so it enters no other.
Value dispatch(Value slots, Value route, bool repeats_tokens) {
  return slots.graph->add_direct(node::Dispatch{repeats_tokens},
                                 {slots.graph->entered(slots), route},
                                 {slots.dtype(), {route.size(0), slots.size(-1)}});
}

Value undispatch(Value rows, Value route) {
  Graph& graph = *rows.graph;
  Shape shape = graph[route.node().operands[0]].type.shape;
  shape.push_back(rows.size(1));
  return graph.add_direct(node::Undispatch{}, {graph.entered(rows), route}, {rows.dtype(), shape});
}

std::optional<RowSource> source_of_rows(Value x) {
  Graph& graph = *x.graph;
  std::unordered_set<int> seen;
  for (std::vector<int> open{x.id}; !open.empty();) {
    const Node& node = graph[open.back()];
    open.pop_back();
    if (const auto* found = node.as<node::Dispatch>()) {
      const Node& first = graph[node.operands[1]];
      return RowSource{route(graph.value(first.operands[0]), first.as<node::Route>()->experts),
                       found->repeats_tokens};
    }
    const std::vector<int> earlier = operands_with_same_rows(graph, node);
    for (auto id = earlier.rbegin(); id != earlier.rend(); ++id) {
      if (seen.insert(*id).second) open.push_back(*id);
    }
  }
  return std::nullopt;
}

}  // namespace shardcheck
