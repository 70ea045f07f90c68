#include <algorithm>
#include <unordered_map>

#include "compiler/autodiff/differentiate.hpp"
#include "compiler/expand/blocks.hpp"
#include "compiler/expand/rank_code.hpp"
#include "compiler/syntax/limits.hpp"

namespace shardcheck {
namespace {

class BlockReader {
 public:
  BlockReader(ModelBuilder& model, const Named& step, const LocalBlock& block, Scope& scope)
      : model_(model),
        step_(step),
        block_(block),
        scope_(scope),
        mesh_(model.mesh()),
        graph_(model.graph()) {}

  Value add() {
    read_all_ranks();
    check_patterns(block_.in, "in");
    check_patterns(block_.grads, "grads");
    const TensorType type = check_value();
    bool gives_gradient = code_->backward_refusal.has_value();
    for (size_t i = 0; i < operands_.size(); ++i) {
      check_gradient(int(i));
      gives_gradient = gives_gradient || code_->operands[i].gets_gradient;
    }
    model_.set_origin("", step_, model_.phase());
    const Value result = graph_.add(node::BlockForward{code_}, operands_, type);
    result.node().needs_gradient =
        result.node().needs_gradient && gives_gradient && !code_->gives_zeros;
    model_.note(result, {step_.name, code_->out});
    return result;
  }

 private:
  // Ranks differ only along the axes that the code asks about, and those that cut unevenly. Reading
  // can reveal more of them, and then the wider group is read.
  void read_all_ranks() {
    std::unordered_map<int, int> variant_of_rank;
    for (bool complete = false; !complete;) {
      code_->axes = axes_;
      code_->variant_at.clear();
      for (const int rank : mesh_.group(0, code_->axes)) {
        const auto [entry, is_new] = variant_of_rank.try_emplace(rank);
        if (is_new) entry->second = variant_number(read_rank(rank));
        code_->variant_at.push_back(entry->second);
        if (axes_ != code_->axes) break;
      }
      complete = axes_ == code_->axes;
    }
  }

  int variant_number(RankCode code) {
    std::vector<int>& alike = variants_by_hash_[hash_of(code)];
    for (const int number : alike) {
      if (code_->variants[number] == code) return number;
    }
    alike.push_back(int(code_->variants.size()));
    code_->variants.push_back(std::move(code));
    return alike.back();
  }

  RankCode read_rank(int rank) {
    Graph graph(graph_.origins(), graph_.float_type);
    graph.ignores_casts = graph_.ignores_casts;
    const bool differentiates = graph_.context.tracks_gradients;
    graph.context.tracks_gradients = differentiates && !block_.backward;
    RankView view{.mesh = mesh_, .rank = rank, .log = &model_.block_notes().written_calls};
    std::map<int, Value> pieces;
    BlockWalker walker(
        model_, graph, view, step_, scope_, [&](const std::string& alias, Value outside) {
          const int operand = operand_for(alias, outside);
          const Shape shape =
              piece_shape(outside.shape(), code_->operands[operand].seen, mesh_, rank);
          const Value piece = graph.add(node::Piece{operand}, {}, {outside.dtype(), shape});
          piece.node().needs_gradient =
              outside.node().needs_gradient && graph.context.tracks_gradients;
          return pieces[operand] = piece;
        });
    Value value;
    try {
      value = walker.run_local(block_.local);
    } catch (InputError& error) {
      defer_error(error, graph, rank);
    }
    const int backward_start = graph.size();
    std::vector<Value> gradients;
    if (value && differentiates) {
      gradients =
          block_.backward ? written_gradients(walker, value) : derived_gradients(value, pieces);
    }
    for (const int axis : view.asked) insert_sorted(axes_, axis);
    if ((nodes_read_ += graph.size()) > 4 * limits::primitives) {
      throw InputError(text("over all ranks, this block expands to over {} primitive ops",
                            4 * limits::primitives));
    }
    RankCode code = rank_code(graph, backward_start, value, gradients, code_->inner_probes);
    if (!value) code.forward.push_back({.action = action::Halt{}});
    return code;
  }

  // A call with unequal pieces can make later shapes wrong. So if the rank has made one, the error
  // is kept for later and the rank halts, so that a mismatch of its calls is reported first.
  void defer_error(InputError& error, const Graph& graph, int rank) {
    if (error.hint.empty())
      error.hint = text("this is on rank {}, where each tensor is that rank's piece", rank);
    bool has_called = false;
    for (int id = 0; id < graph.size(); ++id) has_called = has_called || graph[id].as<Call>();
    if (!has_called || !model_.expected_shape(step_.name)) throw error;
    if (!model_.block_notes().error_after_call) model_.block_notes().error_after_call = error;
  }

  Value entering_gradient(Value value) {
    Graph& graph = *value.graph;
    graph.context = {graph.origins().number(
        {.op = "", .serves = step_.name, .location = step_.location, .phase = Phase::backward})};
    graph.context.tracks_gradients = false;
    const Value entering = graph.add(node::Piece{}, {}, graph.gradient_type(value.type()));
    double copies = 1;
    for (const Partial& partial : claim_of_value(value.type().shape).partials) {
      if (partial.op == Reduction::avg) copies *= mesh_.size(partial.axis);
    }
    return copies == 1 ? entering : entering / copies;
  }

  std::vector<Value> derived_gradients(Value value, const std::map<int, Value>& pieces) {
    if (!value.node().needs_gradient) return {};
    const int end = value.graph->size();
    Differentiator differentiator(*value.graph);
    differentiator.add_gradient(value, entering_gradient(value));
    try {
      differentiator.sweep(0, end);
    } catch (const InputError& refusal) {
      if (!code_->backward_refusal) code_->backward_refusal = refusal;
      return {};
    }
    std::vector<Value> gradients(operands_.size());
    for (const auto& [operand, piece] : pieces) {
      for (const Value& term : differentiator.take_gradients(piece)) {
        gradients[operand] = gradients[operand] ? gradients[operand] + term : term;
      }
    }
    return trimmed_gradients(std::move(gradients));
  }

  std::vector<Value> written_gradients(BlockWalker& walker, Value value) {
    walker.scope().set(spelled(NameForm::gradient, step_.name.substr(step_.name.rfind('.') + 1)),
                       entering_gradient(value));
    walker.run_backward(*block_.backward);
    std::vector<Value> gradients;
    for (const Step& step : *block_.backward) {
      if (step.form != NameForm::gradient) continue;
      const std::string& alias = step.subject;
      const auto found = std::ranges::find(aliases_, alias);
      if (found == aliases_.end()) {
        throw InputError(step.location,
                         text("`{}` is no outside tensor that the block uses", alias),
                         suggestion(alias, aliases_));
      }
      const size_t operand = found - aliases_.begin();
      if (!operands_[operand].node().needs_gradient) continue;
      gradients.resize(std::max(gradients.size(), operand + 1));
      gradients[operand] = at_location(step.location, [&] {
        return cast(walker.scope().own().at(step.name).tensor(text("`{}`", step.name)),
                    graph_.computed(operands_[operand].dtype()));
      });
    }
    return gradients;
  }

  static std::vector<Value> trimmed_gradients(std::vector<Value> gradients) {
    while (!gradients.empty() && !gradients.back()) gradients.pop_back();
    return gradients;
  }

  int operand_for(const std::string& alias, Value outside) {
    if (const auto found = std::ranges::find(aliases_, alias); found != aliases_.end())
      return int(found - aliases_.begin());
    const ModelBuilder::NamedTensor* known = model_.known(outside);
    const std::vector<std::string> names{alias, known ? known->name : alias};
    const Placement replicated = Placement::replicated(outside.ndim());
    BlockCode::Operand operand{replicated, replicated, model_.share_probe(outside, step_, alias)};
    if (const auto request = request_for(block_.in, names, outside.ndim(), mesh_)) {
      operand.seen = checked(request->over(replicated, outside.shape(), mesh_), request->location);
    } else if (known && known->placement) {
      operand.seen = *known->placement;
    } else if (mesh_.rank_count() > 1) {
      throw InputError(
          step_.location,
          text("`in` must say how the block `{}` sees the step `{}`", step_.name, alias),
          text("for example: in: {{{}: {{{}: replicate}}}}", alias,
               mesh_.name(mesh_.long_axes()[0])));
    }
    operand.gradient_claim = operand.seen.shards();
    if (const auto request = request_for(block_.grads, names, outside.ndim(), mesh_)) {
      operand.gradient_claim =
          checked(request->over(operand.gradient_claim, outside.shape(), mesh_), request->location);
      operand.share_probe.location = request->location;
    }
    for (const int axis : uneven_axes(outside.shape(), operand.seen, mesh_))
      insert_sorted(axes_, axis);
    used_names_.insert(used_names_.end(), names.begin(), names.end());
    aliases_.push_back(alias);
    operands_.push_back(outside);
    code_->operands.push_back(std::move(operand));
    return int(operands_.size()) - 1;
  }

  Placement checked(Placement placement, const Location& location) const {
    const std::optional<int> stage_axis = model_.plan().stage_axis();
    if (stage_axis && !placement.is_replicated_on(*stage_axis)) {
      throw InputError(location, text("nothing can be placed on `{}`, which is the pipeline's axis",
                                      mesh_.name(*stage_axis)));
    }
    return placement;
  }

  void check_patterns(const std::vector<PlacementRule>& rules, const char* key) const {
    for (const PlacementRule& rule : rules) {
      const auto is_match = [&](const std::string& name) { return matches(rule.pattern, name); };
      // A branch that no rank of this mesh takes may use a tensor that is only in scope.
      if (std::ranges::any_of(used_names_, is_match) ||
          std::ranges::any_of(scope_.visible_names(), is_match))
        continue;
      throw InputError(
          rule.location,
          text("`{}` in `{}` matches no tensor that the block can see", rule.pattern, key),
          suggestion(rule.pattern, used_names_));
    }
  }

  Placement claim_of_value(const Shape& shape) const {
    const auto request = request_for(block_.out, {step_.name}, int(shape.size()), mesh_);
    return request ? checked(request->placement, request->location)
                   : Placement::replicated(int(shape.size()));
  }

  const RankCode& code_of(int rank) const { return code_->variants[code_->variant(mesh_, rank)]; }

  const TensorType* value_of(int rank) const {
    const RankCode& code = code_of(rank);
    return code.value == no_register ? nullptr : &code.registers[code.value];
  }

  // The shape that the pieces give if they are put side by side.
  Shape joined_shape(const Placement& claim) const {
    Shape shape(claim.cuts.size());
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      for (const int rank : mesh_.group(0, axes_of(claim.cuts[dim]))) {
        if (value_of(rank) && value_of(rank)->shape.size() == shape.size())
          shape[dim] += value_of(rank)->shape[dim];
      }
    }
    return shape;
  }

  template <class PieceOf>
  std::optional<ShapeMisfit> find_misfit(const TensorType& whole, const Placement& claim,
                                         const PieceOf& piece_of) const {
    Axes axes = code_->axes;
    for (const int axis : uneven_axes(whole.shape, claim, mesh_)) insert_sorted(axes, axis);
    const auto is_wrong = [&](int rank) {
      const TensorType* piece = piece_of(rank);
      return piece &&
             *piece != TensorType{whole.dtype, piece_shape(whole.shape, claim, mesh_, rank)};
    };
    if (std::ranges::none_of(mesh_.group(0, axes), is_wrong)) return std::nullopt;
    std::vector<int> ranks;
    for (int rank = 0; rank < mesh_.rank_count(); ++rank) {
      if (is_wrong(rank)) ranks.push_back(rank);
    }
    return ShapeMisfit{.probe = {},
                       .whole = whole.shape,
                       .claim = claim,
                       .ranks = ranks,
                       .found = *piece_of(ranks[0]),
                       .expected = {whole.dtype, piece_shape(whole.shape, claim, mesh_, ranks[0])}};
  }

  void note_misfit(ShapeMisfit misfit, Probe probe) {
    misfit.probe = std::move(probe);
    model_.block_notes().misfits.push_back(std::move(misfit));
  }

  TensorType check_value() {
    const Shape* expected = model_.expected_shape(step_.name);
    const auto stopped = [](const RankCode& code) { return code.value == no_register; };
    if (std::ranges::any_of(code_->variants, stopped)) {
      code_->gives_zeros = true;
      code_->out = Placement::replicated(int(expected->size()));
      return {value_of(0) ? value_of(0)->dtype : graph_.float_type, *expected};
    }
    code_->out = claim_of_value(expected ? *expected : value_of(0)->shape);
    TensorType whole{value_of(0)->dtype, expected ? *expected : joined_shape(code_->out)};
    if (const auto request = request_for(block_.out, {step_.name}, whole.ndim(), mesh_))
      request->over(code_->out, whole.shape, mesh_);
    const auto misfit = find_misfit(whole, code_->out, [&](int rank) { return value_of(rank); });
    code_->gives_zeros = misfit.has_value();
    if (misfit)
      note_misfit(*misfit, model_.probes().make(step_, Probe::Role::step, model_.period()));
    return whole;
  }

  void check_gradient(int index) {
    BlockCode::Operand& operand = code_->operands[index];
    const auto gradient_in = [&](const RankCode& code) {
      const bool has = index < int(code.gradients.size()) && code.gradients[index] != no_register;
      return has ? &code.registers[code.gradients[index]] : nullptr;
    };
    operand.gets_gradient = std::ranges::any_of(code_->variants, gradient_in);
    const auto misfit =
        find_misfit(graph_.gradient_type(operands_[index].type()), operand.gradient_claim,
                    [&](int rank) { return gradient_in(code_of(rank)); });
    operand.gradient_misfits = misfit.has_value();
    if (misfit && !code_->gives_zeros) note_misfit(*misfit, operand.share_probe);
  }

  ModelBuilder& model_;
  const Named& step_;
  const LocalBlock& block_;
  Scope& scope_;
  const Mesh& mesh_;
  Graph& graph_;

  std::shared_ptr<BlockCode> code_ = std::make_shared<BlockCode>();
  std::vector<Value> operands_;
  std::vector<std::string> aliases_;
  std::vector<std::string> used_names_;
  Axes axes_;
  std::unordered_map<size_t, std::vector<int>> variants_by_hash_;
  int64_t nodes_read_ = 0;
};

}  // namespace

Value add_mesh_block(ModelBuilder& model, const Named& step, const LocalBlock& block,
                     Scope& scope) {
  return BlockReader(model, step, block, scope).add();
}

}  // namespace shardcheck
