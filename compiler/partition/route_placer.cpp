#include "compiler/partition/route_placer.hpp"

#include <algorithm>

#include "compiler/ops/primitives.hpp"
#include "compiler/partition/routed_rows.hpp"
#include "core/ops/refusals.hpp"

namespace shardcheck {
namespace {

constexpr const char* as_tokens = "dispatch: tokens and their ids are cut alike";

// What can stay of a placement while `axes` cut rows: the cuts of its last dim, and partial sums.
Placement beside_rows(Placement placement, const Axes& axes, int ndim) {
  for (const int axis : axes) placement.replicate(axis);
  std::erase_if(placement.partials, [](const Partial& partial) { return !adds(partial.op); });
  Cuts features = placement.cuts.back();
  if (!std::ranges::all_of(features, &Cut::is_plain)) features.clear();
  placement.cuts.assign(ndim, {});
  placement.cuts.back() = features;
  return placement;
}

}  // namespace

PlacedValue RoutePlacer::route(int id) {
  const Node& node = graph_[id];
  const TensorType& type = graph_[node.operands[0]].type;
  Factors factors = Factors::alike(1, type.ndim());
  std::vector<OperandState> states;
  for (const int operand : node.operands)
    states.push_back({values_.placement(operand).shards().unrouted()});
  if (node.operands.size() > 1) {
    std::vector<int>& of_tokens = factors.operands.emplace_back(factors.result);
    if (graph_[node.operands[1]].type.shape[type.ndim() - 1] != type.shape.back())
      of_tokens.back() = Factors::uncut;
    of_tokens.push_back(Factors::uncut);
  }
  const PlacedValue ids =
      values_.get(node.operands[0], choose(factors, states, nullptr, nullptr).result, as_tokens);
  PlacedValue experts = begin_routing(emitter_, id, ids);
  if (emitter_.mesh().rank_count() == 1) return experts;
  SpmdProgram& program = emitter_.program();
  const int probe = emitter_.routings.at(id).probe = int(program.probes.size());
  Probe& chosen = program.probes.emplace_back();
  chosen.role = Probe::Role::routing;
  chosen.type = type;
  chosen.placement = ids.placement;
  chosen.per_microbatch = graph_.sections()[node.section].in_body();
  program.node_of_probe.push_back(id);
  emitter_.emit_into({}, action::Observe{probe}, {ids});
  return experts;
}

PlacedValue RoutePlacer::dispatch(const Node& node) {
  const int x = node.operands[0];
  const int route = node.operands[1];
  const PlacedValue& ids = emitter_.routings.at(route).ids;
  const Shape& shape = graph_[x].type.shape;
  Placement placement =
      beside_rows(values_.placement(x), ids.placement.cut_axes(), int(shape.size()));
  for (size_t dim = 0; dim + 1 < shape.size(); ++dim) {
    if (shape[dim] == emitter_.type(ids).shape[dim]) placement.cuts[dim] = ids.placement.cuts[dim];
  }
  return slots_to_rows(emitter_, route, values_.get(x, placement, as_tokens));
}

PlacedValue RoutePlacer::undispatch(const Node& node) {
  const int x = node.operands[0];
  const int route = node.operands[1];
  const Cuts& with_tokens = routed_cuts(emitter_, route, {});
  const Placement now = values_.placement(x);
  Placement placement = beside_rows(now, axes_of(with_tokens), 2);
  placement.cuts[0] = with_tokens;
  // Where ranks have shared out the same tokens' rows, their sum can wait until rows are tokens.
  for (const int axis : is_floating(node.type.dtype) ? expert_axes_of(now.cuts[0]) : Axes{}) {
    if (placement.is_replicated_on(axis)) placement.make_partial(axis, Reduction::sum);
  }
  return rows_to_slots(emitter_, route, values_.get(x, placement, as_tokens));
}

Placement RoutePlacer::requested(const Node& node, const Placement& now) {
  const auto& named = *node.as<node::Named>();
  if (!named.request) return now;
  if (named.route < 0 && !now.has_routed_cuts())
    return named.request->over(now, node.type.shape, emitter_.mesh());
  PlacementRequest request = *named.request;
  const Axes grouped = named.route < 0 ? Axes{} : std::exchange(request.grouped, {});
  Placement wanted = request.over(now.unrouted(), node.type.shape, emitter_.mesh());
  const auto is_asked = [&](const Cut& cut) {
    return contains(request.axes, cut.axis) || contains(grouped, cut.axis);
  };
  if (!grouped.empty()) {
    const Cuts& cuts = routed_cuts(emitter_, named.route, grouped);
    for (const Cut& cut : cuts) wanted.replicate(cut.axis);
    wanted.cuts[0] = cuts;
    return wanted;
  }
  for (size_t dim = 0; dim < now.cuts.size(); ++dim) {
    if (is_routed(now.cuts[dim]) && wanted.cuts[dim].empty() &&
        std::ranges::none_of(now.cuts[dim], is_asked))
      wanted.cuts[dim] = now.cuts[dim];
  }
  return wanted;
}

Choice RoutePlacer::choose_for_product(const Factors& factors, const op::GroupedProduct& product,
                                       std::vector<OperandState> operands, const Placement* given) {
  // Of the operands' routed cuts, those by expert are kept, or else the first.
  Cuts rows;
  for (const size_t i : {0, product.sums_rows ? 1 : 0, 2}) {
    const Cuts& own = operands[i].placement.cuts[0];
    if (is_routed(own) && (rows.empty() || (own.back().by_expert && !rows.back().by_expert)))
      rows = own;
  }
  Placement like = given ? *given : Placement{};
  for (const Cut& cut : rows) {
    like.replicate(cut.axis);
    for (OperandState& operand : operands) operand.placement.replicate(cut.axis);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i].placement = operands[i].placement.unrouted();
    if (!rows.empty() && (i != 1 || product.sums_rows)) operands[i].placement.cuts[0] = rows;
  }
  Choice choice = choose(factors, operands, given ? &like : nullptr, nullptr);
  const Axes axes = expert_axes_of(rows);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    choice.indexed.insert(choice.indexed.begin(), {*axis});
    if (product.sums_rows) choice.result.replicate(*axis);
  }
  (product.sums_rows ? choice.result : choice.operands[1]).cuts[0] = choice.indexed;
  return choice;
}

PlacedValue RoutePlacer::groups(int node, const Placement& placement) {
  const Cuts& cuts = placement.cuts[0];
  const char* reason = "rule 2: the op cannot run on an operand as it is cut";
  if (!is_routed(cuts)) return values_.get(node, placement, reason);
  const Node& own = graph_[node];
  const int source = own.as<node::Saved>() ? graph_[own.operands[0]].operands.back() : node;
  if (source == cuts[0].routing) return experts_of_rows(emitter_, cuts);
  return masked(emitter_, values_.get(node, placement, reason), 0, -1);
}

void RoutePlacer::mask_padding(const Node& node, std::vector<PlacedValue>& operands) {
  const auto has_padding = [](const PlacedValue& operand) {
    return operand.placement.has_routed_cuts();
  };
  if (std::ranges::none_of(operands, has_padding) || node.as<op::GroupedProduct>() ||
      node.as<op::Reshape>())
    return;
  const Factors factors = factors_of(graph_, node);
  const auto* map = node.as<op::Map>();
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_divisor =
        map && i == 1 && divides_integers(map->function) && !is_floating(map->compute);
    for (int dim = 0; dim < int(factors.operands[i].size()); ++dim) {
      if (!is_routed(operands[i].placement.cuts[dim])) continue;
      if (is_divisor || node.as<op::CheckRange>() ||
          !contains(factors.result, factors.operands[i][dim]))
        operands[i] = masked(emitter_, operands[i], dim,
                             is_divisor ? 1 : neutral_element<double>(factors.reduction));
    }
  }
}

}  // namespace shardcheck
