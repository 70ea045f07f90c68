// A training step from end to end: the forward pass, the gradients, `after`, clipping and the
// update.
#include "compiler/expand/expansion.hpp"

#include <algorithm>

#include "compiler/autodiff/differentiate.hpp"
#include "compiler/expand/model_builder.hpp"
#include "compiler/expand/optimizer.hpp"
#include "compiler/expand/param_rules.hpp"

namespace shardcheck {
namespace {

class Trainer {
 public:
  Trainer(ModelBuilder& model, const Train& train, DataBuilder& data, Expansion& out)
      : model_(model),
        train_(train),
        data_(data),
        graph_(model.graph()),
        probes_(model.probes()),
        notes_(out.notes),
        microbatches_(out.microbatches()),
        late_(microbatches_ == 1 ? *model.body_scopes()[0] : model.outer_scope(), nullptr) {}

  void add() {
    graph_.context.tracks_gradients = false;
    add_gradients();
    if (microbatches_ > 1) leave_microbatches();
    run_with_gradients(train_.after, NameForm::gradient, true);
    if (train_.clip_grad_norm) clip(*train_.clip_grad_norm);
    add_update();
  }

 private:
  struct TrainedParam {
    Named name;
    Value param;
    Value gradient;  // Null if it is frozen.

    const node::Variable& variable() const { return *param.node().as<node::Variable>(); }
  };

  std::optional<DType> honoured(std::optional<DType> type) const {
    return type ? std::optional(graph_.honoured(*type)) : type;
  }

  Value loss_of(Scope& body) const {
    const auto found = body.own().find(train_.loss.name);
    if (found == body.own().end()) {
      const std::string near = suggestion(train_.loss.name, body.visible_names());
      throw InputError(train_.loss.location,
                       text("`model` has no step `{}` to differentiate", train_.loss.name),
                       near.empty() ? "name the scalar step in `train.loss`" : near);
    }
    const Value* loss = found->second.as<Value>();
    if (loss && loss->type().count() == 1 && is_floating(loss->dtype())) return *loss;
    throw InputError(loss ? location_of(*loss) : train_.loss.location,
                     text("the loss `{}` must be a floating scalar, not {}", train_.loss.name,
                          loss ? to_string(loss->type()) : found->second.description()),
                     "reduce it with mean(...) or sum(...)");
  }

  Location location_of(Value step) const { return graph_.origins()[step.node().origin].location; }

  void add_gradients() {
    const int forward_end = graph_.size();
    const double weight = train_.averages_microbatches ? 1.0 / microbatches_ : 1.0;
    Differentiator differentiator(graph_, honoured(train_.grad_dtype));
    std::vector<Value> losses;
    for (const auto& body : model_.body_scopes()) {
      const Value loss = losses.emplace_back(loss_of(*body));
      if (!loss.node().needs_gradient) continue;
      Section section = graph_.sections()[loss.node().section];
      section.backward = true;
      const Restore in_backward(graph_.context.section, graph_.section_number(section));
      model_.set_origin("full", {train_.loss.name, location_of(loss)}, Phase::backward);
      const Value seed = full(graph_, loss.type(), weight);
      seed.node().ends_call = true;
      seed.node().forward = loss.id;
      differentiator.add_gradient(loss, seed);
    }
    if (microbatches_ > 1) add_total_loss(losses, weight);
    differentiator.sweep(0, forward_end);

    for (const auto& [name, param] : model_.params()) trained_.push_back({name, param, {}});
    std::vector<TrainedParam*> by_readiness;
    for (TrainedParam& one : trained_) {
      probes_.position_of(one.name.name);
      if (one.param.node().needs_gradient) by_readiness.push_back(&one);
    }
    std::ranges::sort(by_readiness, std::greater(),
                      [&](const TrainedParam* one) { return probes_.position_of(one->name.name); });
    for (TrainedParam* one : by_readiness)
      finish_gradient(*one, differentiator.take_gradients(one->param));
  }

  void add_total_loss(std::vector<Value> losses, double weight) {
    const Named name{train_.loss.name, location_of(losses[0])};
    model_.set_origin("", name, Phase::forward);
    const int first = losses[0].id;
    for (Value& loss : losses) {
      const Restore in_body(graph_.context.section, loss.node().section);
      const Value wide = widened(loss);
      loss = graph_.add_direct(node::Accumulate{first}, {wide}, wide.type());
    }
    const Value total = cast(graph_.add(node::Total{}, losses, losses[0].type()) * weight,
                             graph_[first].type.dtype);
    probes_.observe(total, probes_.make(name, Probe::Role::step, Period::forward));
    model_.note(total, {name.name});
    late_.set(name.name, total);
  }

  void finish_gradient(TrainedParam& one, std::vector<Value> terms) {
    const TensorType type{honoured(train_.grad_dtype).value_or(one.param.dtype()),
                          one.param.shape()};
    model_.set_origin("", one.name, Phase::backward);
    if (terms.empty()) terms.push_back(full(graph_, type, 0));
    const Restore of_param(graph_.context.forward, one.param.id);
    one.gradient = graph_.add_direct(node::Total{one.variable().in_update}, terms, type);
    const bool is_replaced =
        std::ranges::count(train_.after, gradient_of(one.name.name), &Step::tensor) > 0;
    const Probe::Role role =
        is_replaced ? Probe::Role::replaced_gradient : Probe::Role::param_gradient;
    probes_.observe(one.gradient, probes_.make(one.name, role, Period::backward));
  }

  // The params of modules outlast the microbatches, and the steps do not.
  void leave_microbatches() {
    for (const auto& [name, param] : model_.params()) late_.set(name.name, param);
    for (const auto& [name, value] : model_.body_scopes()[0]->own()) {
      late_.withhold(
          name,
          InputError(
              text("`{}` is a step of `model`, which `after` and `update` cannot read when there "
                   "are microbatches",
                   name),
              "it has a value for each microbatch, and only the loss is added up. Compute it in "
              "`train.before`, which sees the whole batch, or set `train.microbatches` to 1"));
    }
  }

  static InputError frozen_error(const Location& location, const std::string& param) {
    return {location, text("`{}` is frozen, so it has no gradient and is never updated", param),
            "to move it by a rule of your own, list it in `train.no_optimizer`, and not in "
            "`train.frozen`"};
  }

  // For a step of the right form, such as next(w), whose `w` is not one that it may be given for.
  [[noreturn]] void refuse_subject(const Step& step) const {
    std::vector<std::string> known;
    for (const TrainedParam& one : trained_) {
      if (one.name.name == step.subject) throw frozen_error(step.location, step.subject);
      known.push_back(one.name.name);
    }
    for (const auto& [name, state] : states_) known.push_back(name.name);
    throw InputError(step.location,
                     text("`{}` is no param{}", step.subject,
                          step.form == NameForm::next ? ", nor a tensor of `train.state`" : ""),
                     suggestion(step.subject, known));
  }

  Value placed(Value value, const Placement& placement) {
    return graph_.add_direct(
        node::Named{PlacementRequest::exactly(placement, model_.mesh()), {}, "sharding"}, {value},
        value.type());
  }

  Value gradient_in_use(const TrainedParam& one) {
    const Restore origin(graph_.context.origin);
    model_.set_origin("", one.name, Phase::update);
    const Value seen = placed(one.gradient, one.variable().in_use);
    model_.note(seen, {spelled(NameForm::gradient, one.name.name), one.variable().in_use});
    return seen;
  }

  // Runs steps that may use grad(param), and gives, by subject, the values of those of that `form`.
  std::map<std::string, Value> run_with_gradients(const Steps& steps, NameForm form,
                                                  bool compared) {
    if (steps.empty()) return {};
    Scope gradients(late_, nullptr);
    std::map<std::string, const TrainedParam*> by_gradient;
    std::map<std::string, Value> results;
    for (const TrainedParam& one : trained_) {
      const std::string name = spelled(NameForm::gradient, one.name.name);
      if (!one.gradient) {
        gradients.withhold(name, frozen_error({}, one.name.name));
        continue;
      }
      gradients.set(name, one.gradient);
      model_.note(one.gradient, {name, one.variable().in_use});
      by_gradient[name] = &one;
      results[spelled(form, one.name.name)] = form == NameForm::gradient ? one.gradient : one.param;
    }
    for (const auto& [name, state] : states_) results[spelled(NameForm::next, name.name)] = state;
    for (const Step& step : steps) {
      if (step.form == form && !results.contains(step.name)) refuse_subject(step);
    }
    // A sharded gradient is gathered only if a step asks for it.
    Scope scope(gradients, [&](const std::string& name, const Object& value) -> Object {
      if (!by_gradient.contains(name)) return value;
      return gradient_in_use(*by_gradient.at(name));
    });
    model_.run_late_steps(steps, scope, results, compared);
    std::map<std::string, Value> given;
    for (const auto& [name, value] : scope.own()) {
      if (!results.contains(name)) late_.set(name, value);
    }
    for (const Step& step : steps) {
      if (step.form == form) given[step.subject] = scope.own().at(step.name).tensor("");
    }
    for (TrainedParam& one : trained_) {
      if (form != NameForm::gradient || !given.contains(one.name.name)) continue;
      model_.set_origin("", one.name, Phase::update);
      one.gradient = placed(given.at(one.name.name), one.variable().in_update);
    }
    return given;
  }

  void clip(const Limit& limit) {
    const Named name{"grad_norm", limit.location};
    if (late_.peek(name.name))
      throw InputError(limit.location,
                       "`clip_grad_norm` makes `grad_norm`, which is defined already");
    model_.set_origin("", name, Phase::update);
    DType type = DType::float32;
    for (const TrainedParam& one : trained_)
      type = one.gradient ? promote(type, one.gradient.dtype()) : type;
    std::vector<Value> squares{full(graph_, {type, {}}, 0)};
    for (const TrainedParam& one : trained_) {
      if (!one.gradient) continue;
      const Value each = map(Function::mul, {one.gradient, one.gradient}, type);
      squares.push_back(reduce(each, Reduction::sum, first_dims(each.ndim())));
    }
    if (squares.size() > 1) squares.erase(squares.begin());
    const Value norm =
        map(Function::sqrt, {graph_.add(node::Total{Placement{}}, squares, {type, {}})});
    probes_.observe(norm, probes_.make(name, Probe::Role::step, Period::after));
    const Value factor =
        map(Function::minimum, {number(graph_, limit.value) / (norm + 1e-6), number(graph_, 1)});
    for (TrainedParam& one : trained_) {
      if (one.gradient)
        one.gradient = map(Function::mul, {one.gradient, factor}, one.gradient.dtype());
    }
  }

  void add_update() {
    // With both, the optimizer is the truth that the hand-written update is held against. So
    // the reference runs the steps only if some param is not the optimizer's.
    const bool on_mesh = model_.options().on_mesh;
    const Plan& plan = model_.plan();
    const bool is_written = on_mesh || !train_.optimizer || !train_.no_optimizer.empty();
    std::map<std::string, Value> next;
    if (is_written) {
      for (const int source : data_.initial_values(train_.state, "", late_)) {
        states_.push_back(model_.add_state(source));
        late_.set(states_.back().name.name, states_.back().value);
      }
      next = run_with_gradients(train_.update, NameForm::next, !train_.optimizer);
    }
    run_param_rules(next);
    std::map<const Optimizer*, OptimizerRule> rules;
    for (const TrainedParam& one : trained_) {
      const Optimizer* optimizer = one.gradient ? plan.optimizer_of(one.name.name) : nullptr;
      if (next.contains(one.name.name) && (on_mesh || !optimizer)) {
        const Value value = next.at(one.name.name);
        keep({one.name.name, location_of(value)}, one.param, value, true);
      } else if (optimizer) {
        model_.set_origin("", {}, Phase::update);
        const OptimizerRule& rule = rules.try_emplace(optimizer, *optimizer, graph_).first->second;
        model_.set_origin(optimizer->name, {one.name.name, optimizer->location}, Phase::update);
        keep(one.name, one.param, optimised(one, rule), true);
      }
    }
    for (const auto& [name, state] : states_) {
      if (next.contains(name.name)) keep(name, state, next.at(name.name), !train_.optimizer);
    }
    for (const auto& [state, value, compared] : states_of_rules_)
      keep(state.name, state.value, value, compared);
    if (!train_.update.empty()) note_params_left_out(next);
  }

  void run_param_rules(std::map<std::string, Value>& next) {
    ParamRuleRunner runner(model_, data_, late_);
    for (const TrainedParam& one : trained_) {
      const ParamRule* rule = model_.plan().rule_of(one.name.name);
      if (!rule || rule->update.empty()) continue;
      if (!one.gradient) {
        throw InputError(
            rule->pattern.location, text("`{}` is frozen, so it is never updated", one.name.name),
            "take it out of `train.frozen`: with a rule of its own, it gets no other update");
      }
      const bool compared = !model_.plan().optimizer_of(one.name.name);
      if (!compared && !model_.options().on_mesh) continue;
      const auto outcome = runner.run(
          *rule, {one.name, one.param}, [&] { return gradient_in_use(one); }, compared);
      next[one.name.name] = outcome.next;
      for (const auto& [state, value] : outcome.states)
        states_of_rules_.emplace_back(state, value, compared);
    }
  }

  // The code that the spec stands for may really forget them, which no comparison would show.
  void note_params_left_out(const std::map<std::string, Value>& next) {
    std::map<std::string, std::vector<std::string>> by_updater;
    for (const TrainedParam& one : trained_) {
      const std::string& name = one.name.name;
      if (!one.gradient || next.contains(name) || model_.plan().rule_of(name)) continue;
      const Optimizer* optimizer = model_.plan().optimizer_of(name);
      by_updater[optimizer ? "the built-in " + optimizer->name : "nothing"].push_back(name);
    }
    for (const auto& [updater, names] : by_updater) {
      notes_.push_back(text("`train.update` has no next(...) for {}, so {} updates {}",
                            some_of(names), updater, names.size() == 1 ? "it" : "them"));
    }
  }

  Value optimised(const TrainedParam& one, const OptimizerRule& rule) {
    const TensorType type{honoured(train_.master_dtype).value_or(one.param.dtype()),
                          one.param.shape()};
    const auto state_from = [&](std::optional<int> source) {
      return graph_.add(node::Variable{.storage = Storage::optimizer,
                                       .source = source,
                                       .placement = one.variable().in_update,
                                       .beside = one.param.id},
                        {}, type);
    };
    const auto in_whole_matrices = [&](Value x) {
      Placement whole = one.variable().in_update;
      whole.cuts.end()[-1] = whole.cuts.end()[-2] = {};
      return placed(x, whole);
    };
    const Optimizer& optimizer = *model_.plan().optimizer_of(one.name.name);
    if (optimizer.kind == Optimizer::Kind::muon && type.ndim() < 2) {
      throw InputError(
          optimizer.location,
          text("muon is for matrices, but `{}` has the shape {}", one.name.name, type.shape),
          "give muon to the matrices in `train.params`, and the rest an optimizer such as adamw");
    }
    const OptimizerRule::Subject subject{model_.plan().decays(one.name.name),
                                         [&] { return state_from({}); }, in_whole_matrices};
    if (type == one.param.type())
      return rule.updated(placed(one.param, one.variable().in_update), one.gradient, subject);
    const Value master = state_from(one.variable().source);
    return store(master, rule.updated(master, one.gradient, subject));
  }

  void keep(const Named& name, Value variable, Value value, bool compared) {
    model_.set_origin("", name, Phase::update);
    store(variable, value);
    Probe probe = probes_.make(name, Probe::Role::updated, Period::updated);
    if (!compared) probe.part = Probe::Part::unknown;
    probes_.observe(variable, probe);
  }

  ModelBuilder& model_;
  const Train& train_;
  DataBuilder& data_;
  Graph& graph_;
  Probes& probes_;
  std::vector<std::string>& notes_;
  int microbatches_;
  Scope late_;  // What the steps after the backward pass see.
  std::vector<TrainedParam> trained_;
  std::vector<ModelBuilder::Variable> states_;
  std::vector<std::tuple<ModelBuilder::Variable, Value, bool>> states_of_rules_;
};

}  // namespace

std::string some_of(const std::vector<std::string>& names) {
  constexpr ptrdiff_t most_shown = 8;
  if (std::ssize(names) <= most_shown) return join(names, ", ");
  return text("{} and {} more", join({names.begin(), names.begin() + most_shown}, ", "),
              std::ssize(names) - most_shown);
}

Expansion expand_spec(const Spec& spec, const ExpandOptions& options, DataBuilder& data,
                      Origins& origins) {
  Expansion out{std::make_unique<Graph>(origins, options.widens ? DType::float64 : spec.dtype),
                options.on_mesh ? spec.mesh : spec.mesh.of_ones()};
  out.graph->ignores_casts = options.widens;
  ModelBuilder model(spec, options, data, out);
  model.build_forward();
  if (spec.train) Trainer(model, *spec.train, data, out).add();
  for (const auto& [name, statistic] : model.statistics()) {
    model.probes().observe(statistic,
                           model.probes().make(name, Probe::Role::updated, Period::updated));
  }
  if (options.on_mesh) model.check_all_matched();
  return out;
}

}  // namespace shardcheck
