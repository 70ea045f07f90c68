#include "compiler/expand/model_builder.hpp"

#include <algorithm>

#include "compiler/expand/blocks.hpp"
#include "core/base/platform/portable.hpp"

namespace shardcheck {
namespace {

// The chunk that instance `index` of a repeat falls in. Shares differ by at most one, and the
// first and last, which also hold what comes before and after, are the smaller. `count` itself
// gives the last chunk.
int chunk_of_instance(int64_t index, int64_t count, int chunks) {
  const int64_t larger = count % chunks;
  // The larger shares are in the middle; the first has one only if all but the last do.
  const int64_t first_larger = (chunks - larger) / 2;
  const int64_t small = count / chunks;
  if (index >= count) return chunks - 1;
  if (index < first_larger * small) return int(index / small);
  index -= first_larger * small;
  if (index < larger * (small + 1)) return int(first_larger + index / (small + 1));
  return int(first_larger + larger + (index - larger * (small + 1)) / small);
}

}  // namespace

ModelBuilder::ModelBuilder(const Spec& spec, const ExpandOptions& options, DataBuilder& data,
                           Expansion& out)
    : StepWalker(spec, *out.graph),
      options_(options),
      data_(data),
      out_(out),
      microbatching_(spec, options, data),
      outer_(&spec.vars) {}

void ModelBuilder::build_forward() {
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
  for (const auto& [name, whole] : microbatching_.count() > 1 ? inputs_ : std::vector<Variable>{}) {
    const Microbatching::Rows rows = microbatching_.rows(whole.size(0));
    set_origin("", name, Phase::forward);
    const Value part =
        graph_.add(node::Microbatch{options_.on_mesh ? nullptr : rows}, {whole},
                   {whole.dtype(), with_dim(whole.shape(), 0, total_length((*rows)[microbatch]))});
    note(part, *known(whole));
    scope.set(name.name, part);
  }
  run(spec_.model, scope, "");
}

void ModelBuilder::enter_chunk(int chunk) {
  const bool is_cut = spec_.pipeline && out_.mesh.size(spec_.pipeline->axis) > 1;
  graph_.context.section = graph_.section_number({body_, is_cut ? chunk : 0});
}

void ModelBuilder::begin_step(const std::string& name) {
  if (!in_body()) return;
  if (spec_.train && selects(spec_.train->recompute, name) && graph_.context.recompute_group < 0) {
    graph_.context.recompute_group = recompute_groups_++;
  }
  if (!spec_.pipeline) return;
  const std::vector<Named>& starts = spec_.pipeline->starts;
  const auto start = std::ranges::find(starts, name, &Named::name);
  if (start == starts.end()) return;
  if (start != starts.begin() && !matched_.contains(&*(start - 1))) {
    throw InputError(
        (start - 1)->location,
        text("`{}` must be a step of the model that comes before `{}`", (start - 1)->name, name));
  }
  matched_.insert(&*start);
  enter_chunk(int(start - starts.begin()) + 1);
}

void ModelBuilder::reach_instance(const std::string& repeat, int64_t index, int64_t count) {
  if (!in_body() || !spec_.pipeline || !spec_.pipeline->repeat ||
      spec_.pipeline->repeat->name != repeat)
    return;
  matched_.insert(&*spec_.pipeline->repeat);
  enter_chunk(chunk_of_instance(index, count,
                                spec_.mesh.size(spec_.pipeline->axis) * spec_.pipeline->chunks));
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

bool ModelBuilder::selects(const std::vector<Named>& patterns, const std::string& name) {
  bool any = false;
  for (const Named& pattern : patterns) {
    if (!matches(pattern.name, name)) continue;
    matched_.insert(&pattern);
    any = true;
  }
  return any;
}

std::optional<PlacementRequest> ModelBuilder::place(const std::string& name, int ndim) {
  for (const PlacementRule& rule : spec_.place) {
    if (matches(rule.pattern, name)) matched_.insert(&rule);
  }
  return request_for(spec_.place, {name}, ndim, out_.mesh);
}

Placement ModelBuilder::place_data(const DataSource& source) {
  const Placement replicated = Placement::replicated(source.type.ndim());
  const std::optional<PlacementRequest> request = place(source.name, source.type.ndim());
  return out_.data_placements[source.name] =
             request ? request->over(replicated, source.type.shape, out_.mesh) : replicated;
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
  const Restore context(graph_.context, {});
  const Restore body(body_, -1);
  claim_name(name);
  set_origin("", name, Phase::forward);

  ShardingRule rule = spec_.sharding.general;
  const Named* ruled_by = nullptr;
  for (const auto& [pattern, own] : spec_.sharding.by_pattern) {
    if (!matches(pattern.name, name.name)) continue;
    if (ruled_by)
      throw InputError(pattern.location, text("`{}` is matched by both `{}` and `{}`", name.name,
                                              ruled_by->name, pattern.name));
    matched_.insert(ruled_by = &pattern);
    rule = own;
  }
  node::Variable variable{Storage::param, number};
  variable.in_use = place_data(source);
  variable.in_update = variable.in_use.shards();
  for (const int axis : rule.level > 0 && source.type.ndim() > 0 ? rule.axes : Axes{}) {
    if (out_.mesh.size(axis) == 1 || !variable.in_use.is_replicated_on(axis)) continue;
    variable.in_update.cuts[0].push_back({axis});
    variable.sharding_level = rule.level;
  }
  variable.placement = variable.in_use;
  if (variable.sharding_level == 3) variable.placement->cuts = variable.in_update.cuts;
  variable.keep_gathered = rule.keep_gathered;

  const Value param = graph_.add(variable, {}, source.type);
  if (spec_.train) {
    param.node().needs_gradient = !selects(spec_.train->frozen, name.name);
    selects(spec_.train->no_decay, name.name);
  }
  note(param, {name.name, variable.in_use});
  params_.push_back({name, param});
  if (add_overflows(out_.parameter_count, source.type.count(), out_.parameter_count)) {
    throw InputError(name.location, "the number of parameters overflows");
  }
  return param;
}

ModelBuilder::Variable ModelBuilder::add_state(int number) {
  const DataSource& source = data_.sources()[number];
  const Named name{source.name, source.location};
  claim_name(name);
  node::Variable variable{Storage::optimizer, number};
  variable.placement = place_data(source);
  const Value state = graph_.add(variable, {}, source.type);
  note(state, {name.name, variable.placement});
  return {name, state};
}

void ModelBuilder::set_origin(const std::string& op, const Named& serves, Phase phase) {
  graph_.context.origin = graph_.origins().number({op, serves.name, serves.location, phase});
}

Site ModelBuilder::site_for(const std::string& name, Scope& scope) {
  Site site{Site::Kind::model,
            spec_,
            graph_,
            &scope,
            name,
            period_ == Period::forward ? Phase::forward : Phase::update};
  site.context = this;
  return site;
}

int ModelBuilder::microbatch() {
  if (!in_body()) throw InputError("microbatch() is for the steps of `model`");
  uses_microbatch_index_ = true;
  return microbatch_;
}

Value ModelBuilder::whole_batch_numbers(Value x, Value numbers, uint64_t key) {
  out_.node_of_dropout[key] = x.id;
  if (!in_body() || microbatching_.count() == 1) return numbers;
  return microbatching_.whole_batch_numbers(x, numbers, key, microbatch_);
}

Probe ModelBuilder::probe(const Named& tensor, Probe::Role role, Period period) {
  constexpr int64_t span = int64_t{1} << 32;
  Probe made{parse_tensor_id(tensor.name), role};
  if (made.is_gradient() && period == Period::backward) made.tensor = gradient_of(tensor.name);
  made.location = tensor.location;
  const int64_t position = position_of(tensor.name);
  made.order = span * int(period) + (period == Period::backward ? span - 1 - position : position);
  if (!compared_) made.part = Probe::Part::unknown;
  return made;
}

Probe ModelBuilder::share_probe(Value tensor, const Named& block, const std::string& alias) {
  const Known* what = known(tensor);
  const std::string name = what ? what->name : text("{}.{}", block.name, alias);
  Probe share = probe({name, block.location}, Probe::Role::share, Period::backward);
  share.block = block.name;
  share.alias = alias;
  if (!in_body()) return share;
  microbatching_.relate(share, name);
  if (share.part == Probe::Part::unknown && !graph_.sections()[tensor.node().section].in_body())
    share.part = Probe::Part::summand;
  return share;
}

const ModelBuilder::Known* ModelBuilder::known(Value value) const {
  const auto found = known_.find(value.id);
  return found == known_.end() ? nullptr : &found->second;
}

const Shape* ModelBuilder::expected_shape(const std::string& step) const {
  const Expansion* one_device = in_body() ? options_.shapes : options_.whole_batch;
  if (!one_device) return nullptr;
  const size_t slot = in_body() ? one_device->body_of_microbatch[microbatch_] + 1 : 0;
  if (slot >= one_device->step_shapes.size()) return nullptr;
  const auto found = one_device->step_shapes[slot].find(step);
  return found == one_device->step_shapes[slot].end() ? nullptr : &found->second;
}

Object ModelBuilder::run_block(const Named& step, const Block& block, Scope& scope) {
  return options_.on_mesh ? add_mesh_block(*this, step, block, scope)
                          : add_reference_block(*this, step, block, scope);
}

void ModelBuilder::run_late_steps(const Steps& steps, Scope& scope,
                                  const std::map<std::string, Value>& results, bool compared) {
  period_ = Period::after;
  const Restore with_results(results_, &results);
  const Restore with_comparison(compared_, compared);
  run(steps, scope, "");
}

Object ModelBuilder::define(const Named& step, Object value, const Expr* expr, Site* site) {
  claim_name(step);
  if (step.name.ends_with(')')) {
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
  if (const auto* tensor = value.as<Value>()) {
    if (is_call && expr->text == "batch_norm")
      keep_running_statistics(step, site->statistics->first, site->statistics->second);
    return define_tensor(step, *tensor);
  }
  if (!value.holds_tensor()) return out_.plain_steps[step.name] = value;
  if (!is_call || expr->text == "collect") return value;
  Object::List items;
  for (const Object& item : value.list("")) {
    items.emplace_back(
        define_tensor({text("{}.{}", step.name, items.size()), step.location}, item.tensor("")));
  }
  return items;
}

Value ModelBuilder::define_tensor(const Named& step, Value value) {
  set_origin("", step, period_ == Period::forward ? Phase::forward : Phase::update);
  const Known* source = known(value);
  std::optional<Placement> placement = source ? source->placement : std::nullopt;
  node::Named named{place(step.name, value.ndim())};
  const bool is_result = step.name.ends_with(')');
  if (is_result) {
    const Value like = results_->at(step.name);
    value = cast(value, like.dtype());
    named.request = PlacementRequest::exactly(known(like)->placement.value(), out_.mesh);
  }
  if (!placement && (named.request ? named.request->axes : Axes{}) == out_.mesh.long_axes()) {
    placement = Placement::replicated(value.ndim());
  }
  if (placement && named.request)
    placement = named.request->over(*placement, value.shape(), out_.mesh);
  const Value result = graph_.add(named, {value}, value.type());

  // A param's gradient is reported after that of the step which is first to use it.
  for (; scanned_nodes_ < graph_.size(); ++scanned_nodes_) {
    const Node& added = graph_[scanned_nodes_];
    if (added.as<node::Enter>() && graph_[added.operands[0]].is_param())
      position_of(known_.at(added.operands[0]).name);
  }
  Probe of_value =
      probe(step, step.name.starts_with("grad(") ? Probe::Role::param_gradient : Probe::Role::step,
            period_);
  Probe of_gradient = probe(step, Probe::Role::step_gradient, Period::backward);
  if (value.node().as<node::Block>()) of_value.block = step.name;
  if (in_body()) {
    microbatching_.relate(of_value, step.name);
    microbatching_.relate(of_gradient, step.name);
  }
  std::get<node::Named>(result.node().kind).gradient_probe = std::move(of_gradient);
  observe(result, of_value);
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

void ModelBuilder::check_all_matched() const {
  std::vector<std::string> names;
  for (const auto& [name, body] : defined_in_) names.push_back(name);
  const auto require = [&](const void* entry, const Named& pattern, const char* what) {
    if (matched_.contains(entry)) return;
    throw InputError(pattern.location, text("`{}` matches no {}", pattern.name, what),
                     defined_in_.contains(pattern.name) ? "" : suggestion(pattern.name, names));
  };
  const auto require_all = [&](const std::vector<Named>& patterns, const char* what) {
    for (const Named& pattern : patterns) require(&pattern, pattern, what);
  };
  for (const PlacementRule& rule : spec_.place)
    require(&rule, {rule.pattern, rule.location}, "tensor among the inputs, params and steps");
  for (const auto& [pattern, rule] : spec_.sharding.by_pattern) require(&pattern, pattern, "param");
  if (spec_.pipeline) {
    require_all(spec_.pipeline->starts, "step of the model");
    if (const auto& repeat = spec_.pipeline->repeat)
      require(&*repeat, *repeat, "`repeat` of the model; to cut at a step, write a list");
  }
  if (spec_.train) {
    require_all(spec_.train->frozen, "param");
    require_all(spec_.train->no_decay, "param");
    require_all(spec_.train->recompute, "step of the model");
  }
}

}  // namespace shardcheck
