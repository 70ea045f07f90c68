#include "compiler/partition/value_table.hpp"

#include <algorithm>

#include "compiler/partition/redistribute.hpp"

namespace shardcheck {
namespace {

// The axes on which going from one placement to the other needs traffic.
int traffic_between(const Placement& from, const Placement& to) {
  int count = 0;
  for (const Partial& partial : from.partials) count += to.partial_on(partial.axis) ? 0 : 1;
  for (size_t dim = 0; dim < from.cuts.size(); ++dim) {
    count += int(from.cuts[dim].end() - std::ranges::mismatch(from.cuts[dim], to.cuts[dim]).in1);
  }
  return count;
}

}  // namespace

ValueTable::ValueTable(const Graph& graph, Emitter& emitter, Recomputer& recomputer,
                       int microbatches, Stages all_stages)
    : graph_(graph),
      emitter_(emitter),
      recomputer_(recomputer),
      microbatches_(microbatches),
      all_stages_(std::move(all_stages)),
      entries_(graph.size()) {}

int ValueTable::current_body() const {
  return microbatches_ == 1 ? -1 : graph_.sections()[emitter_.context.section].body;
}

bool ValueTable::is_visible(const Version& version) const {
  return (version.body < 0 || version.body == current_body()) &&
         std::ranges::includes(version.stages, emitter_.context.stages);
}

PlacedValue ValueTable::remember(int node, PlacedValue placed) {
  const bool is_per_microbatch = emitter_.program().values[placed.value].per_microbatch;
  entries_[node].versions.push_back(
      {placed, emitter_.context.stages, is_per_microbatch ? current_body() : -1});
  return placed;
}

void ValueTable::set(int node, PlacedValue placed) {
  entries_[node].stages = emitter_.context.stages;
  remember(node, std::move(placed));
}

void ValueTable::defer(int node, Placement placement) {
  const bool is_anywhere = graph_[node].constant || graph_[node].as<node::Variable>();
  entries_[node] = {.versions = {},
                    .stages = is_anywhere ? all_stages_ : emitter_.context.stages,
                    .deferred = true,
                    .when_deferred = std::move(placement)};
}

const Placement& ValueTable::placement(int node) const {
  const Entry& entry = entries_[node];
  if (entry.deferred) return entry.when_deferred;
  const Placement* best = &original(node).placement;
  for (const Version& version : entry.versions) {
    if (version.placed.placement.partials.size() < best->partials.size() && is_visible(version))
      best = &version.placed.placement;
  }
  return *best;
}

PlacedValue ValueTable::get(int node, const Placement& target, const char* reason) {
  for (const Version& version : entries_[node].versions) {
    if (version.placed.placement == target && is_visible(version)) return version.placed;
  }
  if (is_deferred(node) && graph_[node].as<node::Variable>()) {
    create_variable(node, target.shards().unrouted());
  } else if (is_deferred(node)) {
    return remember(node, make_deferred(node, target, reason));
  }
  // What does not change between microbatches is moved once, before them.
  const Restore context(emitter_.context);
  if (current_body() >= 0 && graph_[node].section == Section::prologue &&
      !graph_[node].as<node::Variable>() && !target.has_routed_cuts()) {
    emitter_.context.section = Section::prologue;
    emitter_.context.copy_to = nullptr;
  }
  if (const auto* named = graph_[node].as<node::Named>();
      named && named->gathers_again && !emitter_.context.copy_to &&
      emitter_.context.section == graph_[node].section)
    emitter_.context.copy_to = recomputer_.new_gather();
  emitter_.context.within_fused_kernel = graph_[node].within_fused_kernel;
  return remember(node, redistribute(emitter_, nearest(node, target), target, reason));
}

PlacedValue ValueTable::nearest(int node, const Placement& target) {
  const Version* best = nullptr;
  for (const Version& version : entries_[node].versions) {
    if (!is_visible(version)) continue;
    if (!best || traffic_between(version.placed.placement, target) <
                     traffic_between(best->placed.placement, target))
      best = &version;
  }
  if (best) return best->placed;
  // After the backward pass, a step may use tensors of different stages.
  PlacedValue source;
  {
    const Restore where_held(emitter_.context.stages, stages(node));
    source = without_routed_cuts(emitter_, original(node));
  }
  const PlacedValue copy = emitter_.new_value(emitter_.type(source), source.placement);
  for (const int stage : Stages(emitter_.context.stages)) {
    const Restore on_stage(emitter_.context.stages, {stage});
    if (contains(stages(node), stage)) {
      emitter_.emit_into(copy, action::Move{}, {source});
    } else {
      emitter_.transfer(source, stages(node).front(), stage, copy, emitter_.context.section);
    }
  }
  return remember(node, copy);
}

PlacedValue ValueTable::make_deferred(int id, const Placement& target, const char* reason) {
  const Node& node = graph_[id];
  const Restore fused(emitter_.context.within_fused_kernel, node.within_fused_kernel);
  const Placement replicated = Placement::replicated(node.type.ndim());
  PlacedValue made;
  if (node.as<node::StepNumber>()) {
    made = emitter_.emit(action::StepNumber{}, {}, node.type, replicated);
  } else if (const auto* rows = node.as<node::MicrobatchRows>()) {
    int64_t batch = 0;
    for (const Segments& of_one : *rows->rows) batch += total_length(of_one);
    const PlacedValue all = emitter_.emit(op::Iota{}, {}, {DType::int64, {batch}}, replicated);
    made = emitter_.emit(action::TakeSegments{0, *rows->rows}, {all}, node.type, replicated);
  } else {
    Choice choice;
    if (node.as<op::Reshape>()) {
      choice = choose_for_reshape(node.type.shape, graph_[node.operands[0]].type.shape,
                                  target.shards(), emitter_.mesh(), true);
      std::swap(choice.operands[0], choice.result);
    } else {
      choice = choose_for_result(factors_of(graph_, node), target);
    }
    if (const Placement& natural = entries_[id].when_deferred;
        natural.partials == target.partials && !node.constant) {
      choice.result.partials = choice.operands[0].partials = natural.partials;
    }
    if (!node.constant)
      choice.result.divisor = choice.operands[0].divisor = entries_[id].when_deferred.divisor;
    std::vector<PlacedValue> operands;
    for (size_t i = 0; i < node.operands.size(); ++i)
      operands.push_back(get(node.operands[i], choice.operands[i], reason));
    made = emit_primitive(node, std::get<Op>(node.kind), std::move(operands), choice);
  }
  return redistribute(emitter_, made, target, reason);
}

PlacedValue ValueTable::emit_primitive(const Node& node, Op op, std::vector<PlacedValue> operands,
                                       const Choice& choice) {
  if (!choice.indexed.empty()) {
    const auto* gather = std::get_if<op::Gather>(&op);
    const auto* grouped = std::get_if<op::GroupedProduct>(&op);
    const int64_t size =
        gather     ? emitter_.type(operands[0]).shape[gather->dim]
        : !grouped ? node.type.shape[std::get<op::ScatterAdd>(op).dim]
                   : (grouped->sums_rows ? node.type : emitter_.type(operands[1])).shape[0];
    operands.back() = emitter_.combine(Function::sub, operands.back(),
                                       emitter_.piece_start(size, choice.indexed));
  }
  // A view of a gathered tensor must be made again with it, or it would keep the tensor alive.
  const Restore group(emitter_.context.copy_to);
  if (is_view(op) && !graph_.sections()[emitter_.context.section].backward) {
    if (const int gathered = recomputer_.gather_group_of(operands[0]);
        gathered != Recomputer::no_group) {
      emitter_.context.copy_to = recomputer_.instructions_of(gathered);
    }
  }
  return emitter_.emit(std::move(op), operands, node.type, choice.result);
}

void ValueTable::create_variable(int id, const Placement& placement) {
  const Node& node = graph_[id];
  const auto& variable = *node.as<node::Variable>();
  const Restore context(emitter_.context, {.section = Section::prologue,
                                           .stages = emitter_.context.stages,
                                           .origin = node.origin,
                                           .in_setup = true});
  PlacedValue first;
  if (variable.source) {
    const bool is_master = variable.beside >= 0 &&
                           graph_[variable.beside].as<node::Variable>()->source == variable.source;
    const TensorType& fed = is_master ? graph_[variable.beside].type : node.type;
    first = emitter_.emit(action::Feed{*variable.source, fed.shape, placement.shards()}, {}, fed,
                          placement.shards());
    if (fed != node.type)
      first = emitter_.emit(op::Map{Function::copy, arithmetic_type(fed.dtype)}, {first}, node.type,
                            placement.shards());
    first = redistribute(emitter_, first, placement, "");
  } else {
    first = emitter_.emit(op::Full{variable.initial}, {}, node.type, placement);
  }
  emitter_.program().values[first.value].storage = variable.storage;
  entries_[id].deferred = false;
  set(id, first);
}

}  // namespace shardcheck
