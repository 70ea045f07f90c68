#include "compiler/expand/model_builder.hpp"

#include <algorithm>

#include "compiler/eval/functions.hpp"
#include "compiler/expand/blocks.hpp"
#include "compiler/ops/routing.hpp"
#include "core/base/platform/portable.hpp"

namespace shardcheck {

ModelBuilder::ModelBuilder(const Spec& spec, const ExpandOptions& options, DataBuilder& data,
                           Expansion& out)
    : StepWalker(spec, *out.graph),
      options_(options),
      data_(data),
      out_(out),
      plan_(spec, out.mesh),
      microbatching_(spec, options, data),
      probes_(*out.graph, microbatching_),
      outer_(&spec.vars) {}

void ModelBuilder::build_forward() {
  if (spec_.train) {
    for (const Definition& state : spec_.train->state) {
      outer_.withhold(
          state.name,
          InputError(text("`{}` is a tensor of `train.state`, which only `train.update` can read",
                          state.name),
                     text("to use it elsewhere, make it a param, list it in `train.no_optimizer`, "
                          "and keep the step next({})",
                          state.name)));
    }
  }
  add_params(spec_.params, "", outer_);
  add_inputs();
  if (spec_.train) run(spec_.train->before, outer_, "");
  const size_t before = finished_.size();
  std::map<Shape, int> body_with_rows;
  for (int j = 0; j < microbatching_.count(); ++j) {
    Shape rows;
    for (const Variable& input : inputs_) {
      if (microbatching_.count() > 1)
        rows.push_back(total_length((*microbatching_.rows(input.value.size(0)))[j]));
    }
    if (!body_with_rows.contains(rows) || uses_microbatch_index_) {
      body_with_rows[rows] = int(bodies_.size());
      build_body(j);
    }
    out_.body_of_microbatch.push_back(body_with_rows.at(rows));
    if (microbatching_.count() > 1) finished_.resize(before);
  }
  body_ = -1;
  graph_.context = {0, Section::epilogue};
}

void ModelBuilder::add_inputs() {
  for (size_t number = 0; number < data_.sources().size(); ++number) {
    const DataSource& source = data_.sources()[number];
    if (!source.is_input) continue;
    const Named name{source.name, source.location};
    claim_name(name);
    set_origin("", name, Phase::forward);
    const Placement placement = place_data(source);
    const Value input = graph_.add(node::Input{int(number), placement}, {}, source.type);
    note(input, {source.name, placement});
    outer_.define(name, input);
    inputs_.push_back({name, input});
  }
}

void ModelBuilder::build_body(int microbatch) {
  body_ = int(bodies_.size());
  microbatch_ = microbatch;
  steps_run_ = 0;
  enter_chunk(0);
  Scope& scope = *bodies_.emplace_back(std::make_unique<Scope>(outer_, nullptr));
  for (const auto& [name, input] : microbatching_.count() > 1 ? inputs_ : std::vector<Variable>{}) {
    const Microbatching::Rows rows = microbatching_.rows(input.size(0));
    set_origin("", name, Phase::forward);
    const Value part =
        graph_.add(node::Microbatch{options_.on_mesh ? nullptr : rows}, {input},
                   {input.dtype(), with_dim(input.shape(), 0, total_length((*rows)[microbatch]))});
    note(part, *known(input));
    scope.set(name.name, part);
  }
  run(spec_.model, scope, "");
}

void ModelBuilder::enter_chunk(int chunk) {
  graph_.context.section = graph_.section_number({body_, plan_.has_stages() ? chunk : 0});
}

void ModelBuilder::begin_step(const std::string& name, bool holds_steps) {
  if (!in_body()) return;
  met_.steps.push_back(name);
  if (graph_.context.recompute_group < 0 && plan_.is_recomputed(name)) {
    graph_.context.recompute_group = int(graph_.recomputed.size());
    graph_.recomputed.push_back(
        {.is_one_step = !holds_steps, .within = name.substr(0, name.rfind('.') + 1)});
  }
  if (const std::optional<int> chunk = plan_.chunk_started_by(name, met_.chunks_started)) {
    met_.chunks_started = std::max(met_.chunks_started, *chunk);
    enter_chunk(*chunk);
  }
}

void ModelBuilder::reach_instance(const std::string& repeat, int64_t index, int64_t count) {
  if (!in_body()) return;
  if (const std::optional<int> chunk = plan_.chunk_of_instance(repeat, index, count)) {
    met_.has_split_repeat = true;
    enter_chunk(*chunk);
  }
}

void ModelBuilder::claim_name(const Named& name) {
  const auto [entry, is_new] = defined_in_.try_emplace(name.name, body_);
  const bool in_another_body = entry->second >= 0 && in_body() && entry->second != body_;
  if ((!is_new && !in_another_body) || spec_.vars.contains(name.name)) {
    throw InputError(name.location, text("`{}` is defined twice", name.name),
                     "each name is defined once: pick a new one");
  }
  entry->second = body_;
}

Placement ModelBuilder::place_data(const DataSource& source) {
  met_.tensors.push_back(source.name);
  return out_.data_placements[source.name] = plan_.data_placement(source.name, source.type.shape);
}

void ModelBuilder::add_params(const std::vector<Definition>& params, const std::string& prefix,
                              Scope& scope) {
  const std::vector<int> sources = data_.initial_values(params, prefix, scope);
  for (size_t i = 0; i < sources.size(); ++i) {
    Value& param = variables_[prefix + params[i].name];
    if (!param) param = add_param(sources[i]);
    scope.define(params[i], param);
  }
}

Value ModelBuilder::add_param(int number) {
  const DataSource& source = data_.sources()[number];
  const Named name{source.name, source.location};
  if (period_ != Period::forward)
    throw InputError(name.location,
                     "a module that has params cannot be used after the backward pass");
  if (!is_floating(source.type.dtype)) {
    throw InputError(name.location,
                     text("the param `{}` must be floating, not {}", name.name, source.type.dtype),
                     "make it an input or a step, or write its values with a decimal point");
  }
  if (is_float8(source.type.dtype) && spec_.train && !plan_.is_frozen(name.name)) {
    throw InputError(
        name.location,
        text("the param `{}` is of {}, which cannot be trained", name.name, source.type.dtype),
        "keep it in a wider type and cast it in a step, or list it in `train.frozen`");
  }
  const Restore context(graph_.context, {});
  const Restore body(body_, -1);
  claim_name(name);
  set_origin("", name, Phase::forward);

  const ParamLayout layout = plan_.param_layout(name.name, source.type.shape);
  out_.data_placements[name.name] = layout.in_use;
  met_.tensors.push_back(name.name);
  met_.params.push_back(name.name);

  const node::Variable variable{.storage = Storage::param,
                                .source = number,
                                .placement = layout.stored,
                                .in_use = layout.in_use,
                                .in_update = layout.in_update,
                                .sharding_level = layout.sharding_level,
                                .keep_gathered = layout.keep_gathered};
  const Value param = graph_.add(variable, {}, source.type);
  param.node().needs_gradient = spec_.train && !plan_.is_frozen(name.name);
  probes_.add_param(param, name.name);
  note(param, {name.name, layout.in_use});
  params_.push_back({name, param});
  if (add_overflows(out_.parameter_count, source.type.count(), out_.parameter_count)) {
    throw InputError(name.location, "the number of parameters overflows");
  }
  return param;
}

ModelBuilder::Variable ModelBuilder::add_state(int number, Value param) {
  const DataSource& source = data_.sources()[number];
  const Named name{source.name, source.location};
  claim_name(name);
  node::Variable variable{Storage::optimizer, number};
  variable.placement = place_data(source);
  variable.beside = param.id;
  if (param && param.shape() == source.type.shape && !plan_.request(name.name, param.ndim()))
    variable.placement = out_.data_placements[name.name] =
        param.node().as<node::Variable>()->in_use.shards();
  const Value state = graph_.add(variable, {}, source.type);
  note(state, {name.name, variable.placement});
  return {name, state};
}

void ModelBuilder::set_origin(const std::string& op, const Named& serves, Phase phase) {
  graph_.context.origin = graph_.origins().number(
      {.op = op, .serves = serves.name, .location = serves.location, .phase = phase});
}

ExprSite ModelBuilder::site_for(const std::string& name, Scope& scope) {
  return {.kind = ExprSite::Kind::model,
          .spec = spec_,
          .graph = graph_,
          .scope = &scope,
          .step = name,
          .phase = phase(),
          .context = this};
}

int ModelBuilder::microbatch() {
  if (!in_body()) throw InputError("microbatch() is for the steps of `model`");
  uses_microbatch_index_ = true;
  return microbatch_;
}

Value ModelBuilder::full_batch_numbers(Value x, Value numbers, uint64_t key) {
  out_.node_of_dropout[key] = x.id;
  if (!in_body() || microbatching_.count() == 1) return numbers;
  return microbatching_.full_batch_numbers(x, numbers, key, microbatch_);
}

Probe ModelBuilder::share_probe(Value tensor, const Named& block, const std::string& alias) {
  const NamedTensor* what = known(tensor);
  const std::string name = what ? what->name : text("{}.{}", block.name, alias);
  return probes_.of_share(name, tensor, block, alias);
}

const ModelBuilder::NamedTensor* ModelBuilder::known(Value value) const {
  const auto found = known_.find(value.id);
  return found == known_.end() ? nullptr : &found->second;
}

const Shape* ModelBuilder::expected_shape(const std::string& step) const {
  const Expansion* one_device = in_body() ? options_.shapes : options_.full_batch;
  if (!one_device) return nullptr;
  const size_t slot = in_body() ? one_device->body_of_microbatch[microbatch_] + 1 : 0;
  if (slot >= one_device->step_shapes.size()) return nullptr;
  const auto found = one_device->step_shapes[slot].find(step);
  return found == one_device->step_shapes[slot].end() ? nullptr : &found->second;
}

Object ModelBuilder::run_block(const Named& step, const LocalBlock& block, Scope& scope) {
  return options_.on_mesh ? add_mesh_block(*this, step, block, scope)
                          : add_reference_block(*this, step, block, scope);
}

void ModelBuilder::run_late_steps(const Steps& steps, Scope& scope,
                                  const std::map<std::string, Value>& results, bool compared,
                                  const std::string& prefix) {
  period_ = Period::after;
  const Restore with_prefix(rule_prefix_, prefix);
  const Restore with_results(results_, &results);
  probes_.set_compared(compared);
  run(steps, scope, prefix);
  probes_.set_compared(true);
}

Named ModelBuilder::in_full(Named step, const std::string& prefix) const {
  if (step.form != NameForm::next || prefix.empty() || prefix != rule_prefix_)
    return StepWalker::in_full(std::move(step), prefix);
  step.subject =
      step.subject == "param" ? prefix.substr(0, prefix.size() - 1) : prefix + step.subject;
  step.name = spelled(NameForm::next, step.subject);
  return step;
}

Object ModelBuilder::define(const Named& step, Object value, const Expr* expr, ExprSite* site) {
  claim_name(step);
  if (step.form != NameForm::plain) {
    if (!results_ || !results_->contains(step.name)) {
      throw InputError(text("`{}` cannot be a step here", step.name),
                       "`train.after` may replace grad(PARAM), and `train.update` may give "
                       "next(PARAM) or next(STATE)");
    }
    const Value like = results_->at(step.name);
    if (value.tensor(text("`{}`", step.name)).shape() != like.shape()) {
      throw InputError(text("`{}` must have the shape {}, not {}", step.name, like.shape(),
                            value.tensor("").shape()));
    }
  }
  const bool is_call = expr && expr->kind == Expr::Kind::call;
  const BuiltinTraits called = is_call ? traits_of(expr->text) : BuiltinTraits{};
  if (const auto* tensor = value.as<Value>()) {
    if (called.keeps_statistics)
      keep_running_statistics(step, site->statistics->first, site->statistics->second);
    return define_tensor(step, *tensor, step.name);
  }
  if (!value.holds_tensor()) return out_.plain_steps[step.name] = value;
  if (!is_call || called.gives_earlier_steps) return value;
  Object::List items;
  for (const Object& item : value.list("")) {
    items.emplace_back(define_tensor({text("{}.{}", step.name, items.size()), step.location},
                                     item.tensor(""), step.name));
  }
  return items;
}

Value ModelBuilder::define_tensor(const Named& step, Value value, const std::string& part_of) {
  set_origin("", step, phase());
  met_.tensors.push_back(step.name);
  const NamedTensor* source = known(value);
  std::optional<Placement> placement = source ? source->placement : std::nullopt;
  node::Named named{.request = plan_.request(step.name, value.ndim()),
                    .is_kept = in_body() && plan_.is_kept(part_of),
                    .gathers_again = in_body() && plan_.gathers_again(part_of)};
  if (step.form != NameForm::plain) {
    const Value like = results_->at(step.name);
    value = cast(value, like.dtype());
    named.request = PlacementRequest::exactly(known(like)->placement.value(), out_.mesh);
  }
  if (named.request && !named.request->grouped.empty()) {
    // Rows that come from no `dispatch` keep their request, which is refused when it is applied.
    if (const std::optional<RowSource> rows = source_of_rows(value)) named.route = rows->route.id;
    placement.reset();
  }
  if (!placement && (named.request ? named.request->axes : Axes{}) == out_.mesh.long_axes()) {
    placement = Placement::replicated(value.ndim());
  }
  if (placement && named.request)
    placement = named.request->over(*placement, value.shape(), out_.mesh);
  const Value result = graph_.add(named, {value}, value.type());
  probes_.add_step(step, result, period_, value.node().as<node::BlockForward>() != nullptr);
  note(result, {step.name, placement});
  out_.node_of_step[step.name] = result.id;
  out_.step_shapes.resize(std::max<size_t>(out_.step_shapes.size(), body_ + 2));
  out_.step_shapes[body_ + 1][step.name] = result.shape();
  return result;
}

void ModelBuilder::keep_running_statistics(const Named& step, const BatchNorm& norm,
                                           double momentum) {
  const Restore context(graph_.context);
  graph_.context.tracks_gradients = false;
  set_origin("", step, Phase::forward);
  std::vector<int> others = first_dims(norm.mean.ndim());
  others.erase(others.begin() + 1);
  const Value unbiased = norm.variance * (norm.count / (norm.count + -1.0));
  for (const auto& [suffix, statistic, initial] :
       {std::tuple("running_mean", norm.mean, 0.0), {"running_var", unbiased, 1.0}}) {
    const Named name{text("{}.{}", step.name, suffix), step.location};
    const Value latest = squeeze(statistic, others);
    Value& running = variables_[name.name];
    if (!running) {
      const Restore outside(graph_.context.section, Section::prologue);
      running = graph_.add(node::Variable{Storage::optimizer, {}, initial}, {},
                           {norm.result.dtype(), latest.shape()});
      statistics_.push_back({name, running});
    }
    graph_.add(node::Store{},
               {running, cast(running + (latest - running) * momentum, running.dtype())}, {});
  }
}

void ModelBuilder::check_all_matched() const { plan_.check_all_matched(met_); }

}  // namespace shardcheck
