#include "compiler/partition/partitioner.hpp"

#include <algorithm>
#include <set>

#include "compiler/ops/primitives.hpp"
#include "compiler/partition/cut_tiles.hpp"
#include "compiler/partition/gradient_reducer.hpp"
#include "compiler/partition/redistribute.hpp"
#include "compiler/partition/route_placer.hpp"
#include "compiler/partition/routed_rows.hpp"

namespace shardcheck {
namespace {

const char* reason_to_move(const Placement& from, const Placement& to) {
  const auto is_reduced = [&](const Partial& partial) { return !to.partial_on(partial.axis); };
  return std::ranges::any_of(from.partials, is_reduced)
             ? "rule 3: the op is not linear in a partial operand"
             : "rule 2: the op cannot run on an operand as it is cut";
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const PartitionOptions& options, SpmdProgram& program)
      : graph_(graph),
        options_(options),
        mesh_(options.mesh),
        program_(program),
        all_stages_(first_dims(options.stage_count())),
        emitter_(program, graph, options),
        recomputer_(graph, emitter_),
        values_(graph, emitter_, recomputer_, options.microbatches, all_stages_),
        gradients_(graph, options, emitter_, values_),
        routes_(emitter_, values_),
        tiles_(graph, mesh_),
        wanted_(wanted_cuts(graph, mesh_)),
        consumed_(graph.size()) {}

  void run() {
    find_param_stages();
    for (id_ = 0; id_ < graph_.size(); ++id_) {
      const Node& node = graph_[id_];
      emitter_.context = {.section = node.section,
                          .stages = stages_of(node),
                          .origin = node.origin,
                          .within_fused_kernel = node.within_fused_kernel};
      if (node.forward >= 0 && !node.constant && !node.as<node::GradientSum>() &&
          !node.as<node::Total>())
        prepare_backward_of(node.forward);
      emitter_.context.copy_to = recomputer_.instructions_of(recomputer_.module_group(node));
      at_location(graph_.origins()[node.origin].location,
                  [&] { std::visit([&](const auto& kind) { place(node, kind); }, node.kind); });
    }
    recomputer_.drop_needless_repeats();
  }

 private:
  Stages stages_of_section(int number) const {
    const Section& section = graph_.sections()[number];
    return section.in_body() ? Stages{options_.layout[section.chunk]} : all_stages_;
  }

  void find_param_stages() {
    for (int id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (!node.as<node::Enter>() || node.section == Section::epilogue ||
          !graph_[node.operands[0]].is_param())
        continue;
      for (const int stage : stages_of_section(node.section))
        insert_sorted(param_stages_[node.operands[0]], stage);
    }
  }

  bool calls_across_stages(const BlockCode& code) const {
    return std::ranges::any_of(code.variants, [&](const RankCode& variant) {
      return std::ranges::any_of(variant.forward, [&](const Instruction& one) {
        return one.call() && contains(one.call()->axes, options_.stage_axis);
      });
    });
  }

  Stages stages_of(const Node& node) const {
    if (node.is_param()) return param_stages_.contains(id_) ? param_stages_.at(id_) : Stages{0};
    if (const auto* variable = node.as<node::Variable>())
      return variable->beside >= 0 ? values_.stages(variable->beside) : all_stages_;
    if (node.section != Section::epilogue || all_stages_.size() == 1)
      return stages_of_section(node.section);
    if (node.as<node::Store>() || node.as<node::Observe>()) return values_.stages(node.operands[0]);
    if (const auto* total = node.as<node::Total>(); total && total->placement)
      return node.forward >= 0 ? values_.stages(node.forward) : all_stages_;
    const auto* block = node.as<node::BlockForward>();
    if (node.forward >= 0 || (block && calls_across_stages(*block->code))) return all_stages_;
    // A step runs on the stages that have all its operands, or else on all.
    Stages common = all_stages_;
    for (const int operand : node.operands)
      std::erase_if(common, [&](int stage) { return !contains(values_.stages(operand), stage); });
    return common.empty() ? all_stages_ : common;
  }

  void prepare_backward_of(int forward) {
    recomputer_.repeat(recomputer_.module_group(graph_[forward]));
    for (const PlacedValue& operand : consumed_[forward])
      recomputer_.repeat(recomputer_.gather_group_of(operand));
    if (graph_.recomputed.empty()) return;
    // A recomputed step that the op reads is made again before the op begins, not in its middle.
    for (int id = id_; id < graph_.size() && graph_[id].forward == forward; ++id) {
      if (graph_[id].as<node::Saved>()) saved_value(graph_[id]);
    }
  }

  PlacedValue saved_value(const Node& node) {
    const int forward = node.operands[0];
    const int operand = node.as<node::Saved>()->operand;
    return recomputer_.for_backward(
        operand < 0 ? values_.original(forward) : consumed_[forward][operand],
        recomputer_.module_group(graph_[forward]));
  }

  void mark(const Node& node) {
    if (!graph_.origins()[node.origin].op.empty() &&
        marked_.emplace(node.origin, node.section).second)
      emitter_.mark();
  }

  void defer(const Node& node, Placement placement) {
    if (node.ends_call) mark(node);
    values_.defer(id_, std::move(placement));
  }

  Choice choose_for(const Node& node) {
    if (node.as<op::Reshape>()) {
      const Node& operand = graph_[node.operands[0]];
      const Placement& placement = values_.placement(node.operands[0]);
      Choice choice = choose_for_reshape(operand.type.shape, node.type.shape, placement, mesh_,
                                         node.forward >= 0);
      if (choice.operands[0] != placement && node.forward < 0 &&
          !values_.is_deferred(node.operands[0])) {
        const Origin& origin = graph_.origins()[node.origin];
        program_.warnings.push_back(
            text("{}: reshaping {} to {} moves data, as the chunks of {} do not line up",
                 origin.location, operand.type.shape, node.type.shape,
                 describe(placement.shards(), mesh_)));
      }
      return choice;
    }
    std::vector<OperandState> states;
    for (const int id : node.operands) {
      const Node& operand = graph_[id];
      const auto* full = operand.as<op::Full>();
      states.push_back({.placement = values_.placement(id),
                        .node = id,
                        .from_params = operand.from_params,
                        .needs_gradient = operand.needs_gradient,
                        .is_zero = full && full->real == 0 && full->integer == 0,
                        .is_floating = is_floating(operand.type.dtype)});
    }
    // Of integers, no value is sure to be beaten by all others, so padding cannot be masked.
    if (const auto* reduce = node.as<op::Reduce>();
        reduce && !adds(reduce->reduction) && !states[0].is_floating)
      states[0].placement = states[0].placement.unrouted();
    const Placement* given = node.placed_like >= 0 && !consumed_[node.forward].empty()
                                 ? &consumed_[node.forward][node.placed_like].placement
                                 : nullptr;
    if (const auto* product = node.as<op::GroupedProduct>())
      return RoutePlacer::choose_for_product(factors_of(graph_, node), *product, states, given);
    return choose(factors_of(graph_, node), states, given,
                  wanted_[id_].cuts.empty() ? nullptr : &wanted_[id_]);
  }

  bool is_broadcast(const Node& node) const {
    if (node.placed_like >= 0 || node.operands.empty()) return false;
    if (node.as<op::Reshape>())
      return values_.is_deferred(node.operands[0]) &&
             !graph_[node.operands[0]].as<node::Variable>();
    return node.as<op::Arrange>() && node.type.count() > graph_[node.operands[0]].type.count();
  }

  // Over evenly cut dims, each rank takes its own mean, and the overall one is their average.
  void average_locally(const Node& node, op::Reduce& mean, Choice& choice) {
    for (const int dim : mean.dims) {
      const Cuts& cuts = choice.operands[0].cuts[dim];
      if (!divides_evenly(graph_[node.operands[0]].type.shape[dim], cuts, mesh_)) continue;
      for (const Cut& cut : cuts) choice.result.make_partial(cut.axis, Reduction::avg);
      mean.divisor /= mesh_.group_size(axes_of(cuts));
    }
    local_counts_[id_] = mean.divisor;
  }

  void place(const Node& node, Op op) {
    if (node.constant) return defer(node, Placement::replicated(node.type.ndim()));
    Choice choice = choose_for(node);
    if (is_broadcast(node)) return defer(node, choice.result);
    if (node.forward < 0) {
      std::string note = tiles_.visit(id_, values_.placement(node.operands[0]), choice.operands[0]);
      if (!note.empty()) program_.warnings.push_back(std::move(note));
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const char* reason =
          node.as<op::Reshape>()
              ? "reshape: the chunks do not line up"
              : reason_to_move(values_.placement(node.operands[i]), choice.operands[i]);
      const bool is_groups = i == 2 && node.as<op::GroupedProduct>();
      consumed_[id_].push_back(is_groups
                                   ? routes_.groups(node.operands[i], choice.operands[i])
                                   : values_.get(node.operands[i], choice.operands[i], reason));
    }
    if (auto* mean = std::get_if<op::Reduce>(&op); mean && mean->divisor != 1)
      average_locally(node, *mean, choice);
    mark(node);
    std::vector<PlacedValue> operands = consumed_[id_];
    routes_.mask_padding(node, operands);
    values_.set(id_, values_.emit_primitive(node, std::move(op), std::move(operands), choice));
  }

  void place(const Node& node, const node::Route& /*route*/) {
    mark(node);
    values_.set(id_, routes_.route(id_));
  }
  void place(const Node& node, const node::Dispatch& /*dispatch*/) {
    mark(node);
    values_.set(id_, routes_.dispatch(node));
  }
  void place(const Node& node, const node::Undispatch& /*undispatch*/) {
    mark(node);
    values_.set(id_, routes_.undispatch(node));
  }

  // The gradient uses the local count, and the rest of the division is left pending.
  void place(const Node& node, const node::MeanShare& /*share*/) {
    Placement settled = values_.placement(node.operands[0]);
    settled.divisor = 1;
    const PlacedValue gradient = values_.get(node.operands[0], settled, "");
    const int64_t count = local_counts_.at(node.forward);
    mark(node);
    PlacedValue share = emitter_.combine(Function::div, gradient, emitter_.scalar(double(count)));
    if (count > 0) share.placement.divisor = graph_[node.forward].as<op::Reduce>()->divisor / count;
    values_.set(id_, share);
  }

  void place(const Node& node, const node::Input& input) {
    const Placement cut = input.placement.shards();
    values_.set(id_, redistribute(emitter_,
                                  emitter_.emit(action::Feed{input.source, node.type.shape, cut},
                                                {}, node.type, cut),
                                  input.placement, ""));
  }

  void place(const Node& node, const node::Variable& variable) {
    variable.placement ? values_.create_variable(id_, *variable.placement)
                       : values_.defer(id_, Placement::replicated(node.type.ndim()));
  }

  void place(const Node& node, const node::Store& /*store*/) {
    const PlacedValue variable = values_.original(node.operands[0]);
    const Restore may_bucket(emitter_.context.moves_param, true);
    const PlacedValue value = values_.get(node.operands[1], variable.placement,
                                          "sharding: the updated shards are gathered");
    emitter_.emit_into(variable, action::Move{}, {value});
  }

  void place(const Node& node, const node::StepNumber& /*step*/) { defer(node, {}); }
  void place(const Node& node, const node::MicrobatchRows& /*rows*/) {
    defer(node, Placement::replicated(1));
  }

  void place(const Node& node, const node::Microbatch& microbatch) {
    const PlacedValue input = values_.original(node.operands[0]);
    const action::TakeSegments take{0,
                                    microbatch.rows ? *microbatch.rows : std::vector<Segments>{}};
    values_.set(id_, emitter_.emit(take, {input}, node.type, input.placement));
  }

  void place(const Node& node, const node::Enter& /*enter*/) {
    const int source = node.operands[0];
    if (!graph_[source].is_param()) return values_.set(id_, gradients_.received(source));
    const auto& param = *graph_[source].as<node::Variable>();
    const bool in_body = graph_.sections()[node.section].in_body();
    emitter_.context.moves_param = true;
    if (param.sharding_level == 3 && param.keep_gathered == KeepGathered::no)
      emitter_.context.copy_to = recomputer_.new_gather();
    PlacedValue whole;
    if (param.keep_gathered == KeepGathered::for_step && in_body) {
      const Restore before_microbatches(emitter_.context.section, Section::prologue);
      whole = values_.get(source, param.in_use, "sharding: a param is gathered once a step");
    } else {
      whole = redistribute(emitter_, values_.original(source), param.in_use,
                           "sharding: level 3 gathers a param for each pass");
    }
    if (param.keep_gathered != KeepGathered::no && in_body)
      program_.values[whole.value].storage = Storage::gathered_param;
    values_.set(id_, whole);
  }

  void place(const Node& node, const node::Named& named) {
    const Placement& now = values_.placement(node.operands[0]);
    const Placement wanted = routes_.requested(node, now);
    // A step that is recomputed is gathered again with the rest of it.
    const bool gathers_again =
        named.gathers_again && wanted != now && (named.is_kept || !emitter_.context.copy_to);
    if (gathers_again) {
      if (named.is_kept) recomputer_.keep(values_.get(node.operands[0]));
      emitter_.context.copy_to = recomputer_.new_gather();
    }
    PlacedValue placed = values_.get(node.operands[0], wanted, named.reason);
    if (named.is_kept && !gathers_again) recomputer_.keep(placed);
    // The update overwrites variables, and a step of it keeps the value that it has read.
    if (node.section == Section::epilogue && is_persistent(program_.values[placed.value].storage))
      placed = emitter_.emit(action::Move{}, {placed}, node.type, placed.placement);
    values_.set(id_, placed);
  }

  void place(const Node& node, const node::Redirect& /*redirect*/) {
    for (const int operand : node.operands) consumed_[id_].push_back(values_.get(operand));
    mark(node);
    values_.set(id_, consumed_[id_][0]);
  }

  void place(const Node& node, const node::Whole& whole) {
    Placement target = values_.placement(node.operands[0]);
    target.partials.clear();
    PlacedValue placed = whole.by_pretending
                             ? values_.get(node.operands[0])
                             : values_.get(node.operands[0], target, "rule 3: it is needed whole");
    placed.placement = target;
    values_.set(id_, placed);
  }

  void place(const Node& node, const node::Observe& observe) {
    const int operand = node.operands[0];
    const PlacedValue placed =
        values_.is_deferred(operand) ? values_.get(operand) : values_.original(operand);
    Probe& probe = program_.probes.emplace_back(observe.probe);
    probe.type = graph_[operand].type;
    probe.placement = placed.placement;
    describe_routed_dims(emitter_, probe);
    if (emitter_.context.stages != all_stages_) {
      probe.stage_axis = options_.stage_axis;
      probe.stages = emitter_.context.stages;
    }
    program_.node_of_probe.push_back(operand);
    emitter_.emit_into({}, action::Observe{int(program_.probes.size()) - 1}, {placed});
  }

  void place(const Node& node, const node::Saved& /*saved*/) {
    values_.set(id_, saved_value(node));
  }

  void place(const Node& node, const node::GradientSum& /*sum*/) {
    values_.set(id_, gradients_.settle(node));
  }
  void place(const Node& node, const node::Accumulate& /*sum*/) {
    values_.set(id_, gradients_.accumulate(node));
  }
  void place(const Node& node, const node::Total& /*sum*/) {
    values_.set(id_, gradients_.total(node));
  }

  void place(const Node& node, const node::BlockForward& block) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      consumed_[id_].push_back(
          values_.get(node.operands[i], block.code->operands[i].seen, "the block's `in`"));
    }
    values_.set(id_, emitter_.emit(action::Mark{}, consumed_[id_], node.type, block.code->out));
    SpmdInstruction& run = program_.instructions.back();
    run.block = block.code;
    run.first_inner_probe = int(program_.probes.size());
    for (const Probe& probe : block.code->inner_probes) {
      program_.probes.push_back(probe);
      program_.node_of_probe.push_back(id_);
    }
  }

  void place(const Node& node, const node::BlockBackward& /*backward*/) {
    const Node& forward = graph_[node.forward];
    const std::shared_ptr<const BlockCode>& code = forward.as<node::BlockForward>()->code;
    std::vector<PlacedValue> operands;
    for (const int operand : node.operands) operands.push_back(values_.original(operand));
    emitter_.emit_into({}, action::Mark{}, operands);
    SpmdInstruction& run = program_.instructions.back();
    run.block = code;
    run.is_backward = true;
    for (size_t i = 0; i < code->operands.size(); ++i) {
      const BlockCode::Operand& operand = code->operands[i];
      consumed_[id_].push_back(
          operand.gets_gradient
              ? emitter_.new_value(graph_.gradient_type(graph_[forward.operands[i]].type),
                                   operand.gradient_claim)
              : PlacedValue{});
      run.gradients.push_back(consumed_[id_].back().value);
    }
  }

  void place(const Node& node, const node::BlockGradient& gradient) {
    values_.set(id_, consumed_[node.operands[0]][gradient.operand]);
  }

  static void place(const Node& /*node*/, const Call& /*call*/) {
    throw std::logic_error("a call outside a block");
  }
  static void place(const Node& /*node*/, const node::Piece& /*piece*/) {
    throw std::logic_error("a piece outside a block");
  }

  const Graph& graph_;
  const PartitionOptions& options_;
  const Mesh& mesh_;
  SpmdProgram& program_;
  Stages all_stages_;
  Emitter emitter_;
  Recomputer recomputer_;
  ValueTable values_;
  GradientReducer gradients_;
  RoutePlacer routes_;
  CutTiles tiles_;

  std::vector<Placement> wanted_;
  std::vector<std::vector<PlacedValue>>
      consumed_;  // Each node's operands; a block's backward's results.
  std::map<int, Stages> param_stages_;
  std::map<int, int64_t> local_counts_;
  std::set<std::pair<int, int>> marked_;
  int id_ = 0;
};

}  // namespace

SpmdProgram partition(const Graph& graph, const PartitionOptions& options) {
  SpmdProgram program;
  Partitioner(graph, options, program).run();
  return program;
}

}  // namespace shardcheck
