#include "compiler/partition/gradient_reducer.hpp"

#include <algorithm>

#include "compiler/partition/redistribute.hpp"

namespace shardcheck {
namespace {

constexpr const char* to_where_computed = "rule 4: a gradient goes where its value was computed";

bool only_rearranges(const Node& node) {
  return node.as<Op>() && (is_view(*node.as<Op>()) || node.as<op::Concat>() || node.as<op::Pad>());
}

}  // namespace

PlacedValue GradientReducer::received(int node) {
  const int here = emitter_.context.stages.front();
  if (contains(values_.stages(node), here)) return values_.get(node);
  const int there = values_.stages(node).front();
  PlacedValue sent;
  {
    const Restore context(emitter_.context,
                          {graph_[node].section, {there}, emitter_.context.origin});
    sent = without_routed_cuts(emitter_, values_.get(node));
  }
  PlacedValue result = emitter_.new_value(emitter_.type(sent), sent.placement);
  emitter_.transfer(sent, there, here, result, graph_[node].section);
  return result;
}

Placement GradientReducer::destination(int id, const Placement& summed) const {
  const Node& forward = graph_[id];
  if (forward.is_transparent() || values_.is_deferred(id)) return summed;
  const Placement& computed = values_.original(id).placement;
  Placement target = computed.shards();
  if (forward.as<node::BlockForward>()) return target;
  target.divisor = summed.divisor;
  const bool rearranges = only_rearranges(forward);
  if (!rearranges && !forward.from_params) return target;
  for (const Partial& partial : summed.partials) {
    if (rearranges ? !computed.cut_by(partial.axis) : computed.is_replicated_on(partial.axis))
      target.make_partial(partial.axis, partial.op);
  }
  // A view that was cut after it was made has no use for its whole gradient.
  for (size_t dim = 0; rearranges && dim < target.cuts.size(); ++dim) {
    const auto [own_end, extra] = std::ranges::mismatch(target.cuts[dim], summed.cuts[dim]);
    const auto is_free = [&](const Cut& cut) { return !computed.cut_by(cut.axis); };
    if (own_end == target.cuts[dim].end() && std::all_of(extra, summed.cuts[dim].end(), is_free))
      target.cuts[dim] = summed.cuts[dim];
  }
  return target;
}

PlacedValue GradientReducer::settle(const Node& sum) {
  int computed = sum.forward;
  while (graph_[computed].is_transparent()) computed = graph_[computed].operands[0];
  Placement meeting = values_.is_deferred(computed) ? values_.placement(computed)
                                                    : values_.original(computed).placement;
  // Another stage's route is not known here.
  if (graph_[computed].section != graph_[sum.forward].section) meeting = meeting.unrouted();
  const bool in_body = graph_.sections()[sum.section].in_body();
  if (!in_body && spans_stages(sum.operands))
    return sum_over_stages(sum, meeting.shards(), to_where_computed);
  std::vector<PlacedValue> terms;
  if (in_body) {
    for (const int operand : sum.operands) terms.push_back(received(operand));
  } else {
    terms = distinct_terms(sum.operands);
  }
  const PlacedValue added = add_all(emitter_, terms, meeting, to_where_computed);
  return redistribute(emitter_, added, destination(sum.forward, added.placement),
                      to_where_computed);
}

PlacedValue GradientReducer::accumulate(const Node& node) {
  const auto& accumulate = *node.as<node::Accumulate>();
  PlacedValue term = without_routed_cuts(emitter_, values_.get(node.operands[0]));
  const auto* param = graph_[accumulate.total_of].as<node::Variable>();
  if (param && param->sharding_level >= 2 && param->keep_gathered != KeepGathered::for_step) {
    // Only the sharding's own reduction is needed now. Any other can wait for the last microbatch.
    Placement target = param->in_update;
    target.divisor = term.placement.divisor;
    for (const Partial& partial : term.placement.partials) {
      if (!target.cut_by(partial.axis)) target.make_partial(partial.axis, partial.op);
    }
    const Restore may_bucket(emitter_.context.moves_param, true);
    term =
        redistribute(emitter_, term, target, "sharding: each rank keeps a shard of the gradient");
  }
  Placement summable = term.placement;
  std::erase_if(summable.partials, [](const Partial& partial) { return !adds(partial.op); });
  if (summable != term.placement)
    term = redistribute(emitter_, term, summable.shards(), "rule 3: it is needed whole");

  std::vector<PlacedValue>& known =
      accumulators_[{accumulate.total_of, emitter_.context.stages.front()}];
  auto running = std::ranges::find(known, term.placement, &PlacedValue::placement);
  if (running == known.end()) {
    running = known.insert(known.end(), emitter_.new_value(node.type, term.placement));
    SpmdValue& value = emitter_.program().values[running->value];
    value.per_microbatch = false;
    value.storage = param ? Storage::gradient : Storage::activation;
  }
  emitter_.emit_into(*running, action::Accumulate{}, {term});
  return *running;
}

// Several Accumulate nodes may share one register, which must be counted once.
std::vector<PlacedValue> GradientReducer::distinct_terms(const std::vector<int>& nodes) {
  std::vector<PlacedValue> terms;
  for (const int node : nodes) {
    const PlacedValue term = values_.get(node);
    const bool is_repeat = graph_[node].as<node::Accumulate>() &&
                           std::ranges::count(terms, term.value, &PlacedValue::value) > 0;
    if (!is_repeat) terms.push_back(term);
  }
  return terms;
}

bool GradientReducer::spans_stages(const std::vector<int>& nodes) const {
  return std::ranges::any_of(nodes, [&](int node) {
    return !std::ranges::includes(values_.stages(node), emitter_.context.stages);
  });
}

PlacedValue GradientReducer::total(const Node& node) {
  const std::optional<Placement>& target = node.as<node::Total>()->placement;
  const bool is_gradient = node.forward >= 0;
  const char* reason = is_gradient ? "rule 4: a param's gradient ends in the param's placement"
                                   : "rule 3: it is needed whole";
  if (target && spans_stages(node.operands)) return sum_over_stages(node, *target, reason);
  const Restore may_bucket(emitter_.context.moves_param, is_gradient);
  const Restore may_overlap(emitter_.context.finishes_gradient, is_gradient);
  const Placement meeting = target.value_or(Placement::replicated(node.type.ndim()));
  const PlacedValue sum = add_all(emitter_, distinct_terms(node.operands), meeting, reason);
  return target ? redistribute(emitter_, sum, *target, reason) : sum;
}

PlacedValue GradientReducer::sum_over_stages(const Node& node, const Placement& target,
                                             const char* reason) {
  const Stages holders = emitter_.context.stages;
  // A term that several stages hold is counted on the first of them.
  std::map<int, std::vector<int>> by_stage;
  for (const int operand : node.operands) {
    by_stage[*std::ranges::find_first_of(values_.stages(operand), holders)].push_back(operand);
  }
  const PlacedValue own = emitter_.new_value(node.type, target);
  for (const int stage : holders) {
    const Restore on_stage(emitter_.context.stages, {stage});
    if (by_stage.contains(stage)) {
      const PlacedValue sum = add_all(emitter_, distinct_terms(by_stage.at(stage)), target, reason);
      emitter_.emit_into(own, action::Move{}, {redistribute(emitter_, sum, target, reason)});
    } else {
      emitter_.emit_into(own, op::Full{}, {});
    }
  }
  const Call call{Collective::all_reduce,
                  {options_.stage_axis},
                  int(holders.size()) == options_.stage_count() ? Stages{} : holders};
  return emitter_.call(call, own, target, "pipeline: several stages add to it");
}

}  // namespace shardcheck
