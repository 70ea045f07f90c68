#include <algorithm>

#include "compiler/eval/evaluator.hpp"
#include "compiler/expand/blocks.hpp"

namespace shardcheck {

BlockWalker::BlockWalker(ModelBuilder& model, Graph& graph, RankView& rank, const Named& step,
                         Scope& outside, Import import)
    : StepWalker(model.spec(), graph),
      model_(model),
      rank_(rank),
      prefix_(step.name + "."),
      import_(std::move(import)),
      scope_(outside, [this](const std::string& alias,
                             const Object& value) { return imported(alias, value); }),
      phase_(model.phase()) {
  unseen_prefix_ = prefix_.size();
}

Object BlockWalker::imported(const std::string& alias, const Object& outside) {
  if (const auto* tensor = outside.as<Value>()) return import_(alias, *tensor);
  if (!outside.as<Object::List>()) return outside;
  Object::List items;
  for (const Object& item : outside.list(""))
    items.push_back(imported(text("{}.{}", alias, items.size()), item));
  return items;
}

Value BlockWalker::run_local(const Steps& steps) {
  const Object value = run(steps, scope_, prefix_);
  return at_location(steps.back().location,
                     [&] { return value.stored(graph_, "a block's last step"); });
}

void BlockWalker::run_backward(const Steps& steps) {
  phase_ = Phase::backward;
  run(steps, scope_, prefix_);
}

ExprSite BlockWalker::site_for(const std::string& name, Scope& scope) {
  return {.kind = ExprSite::Kind::model,
          .spec = spec_,
          .graph = graph_,
          .scope = &scope,
          .step = name,
          .phase = phase_,
          .context = this,
          .rank = &rank_};
}

Object BlockWalker::define(const Named& step, Object value, const Expr* expr, ExprSite* /*site*/) {
  if (step.form != NameForm::plain && phase_ != Phase::backward) {
    throw InputError("inside a block, only the steps of `backward` may be named grad(NAME)");
  }
  if (value.as<Value>() && phase_ != Phase::backward &&
      model_.options().opened_block + "." == prefix_) {
    std::vector<Definition>& known = model_.block_notes().inner_steps;
    const auto number = int(std::ranges::find(known, step.name, &Named::name) - known.begin());
    if (number == int(known.size())) known.push_back({step, expr ? *expr : Expr{}});
    const Probe probe{.tensor = {step.name}, .role = Probe::Role::inner_step, .inner_step = number};
    graph_.add(node::Observe{probe}, {*value.as<Value>()}, {});
  }
  return value;
}

// The params belong to the model, and the block sees them as it does any outside tensor.
void BlockWalker::add_params(const std::vector<Definition>& params, const std::string& prefix,
                             Scope& scope) {
  if (params.empty()) return;
  if (!rank_.is_reference && !model_.data().has(prefix + params[0].name)) {
    throw InputError(text("one device never makes `{}{}`, so it has nothing to be compared with",
                          prefix, params[0].name),
                     "in a block that has a `reference`, pass params to a module as arguments");
  }
  Scope outside(scope, nullptr);
  model_.add_params(params, prefix, outside);
  for (const Definition& param : params) {
    scope.define(
        param, imported(prefix.substr(prefix_.size()) + param.name, outside.own().at(param.name)));
  }
}

Object BlockWalker::run_block(const Named& /*step*/, const LocalBlock& /*block*/,
                              Scope& /*scope*/) {
  throw InputError("a `local` block cannot hold another");
}

Value add_reference_block(ModelBuilder& model, const Named& step, const LocalBlock& block,
                          Scope& scope) {
  Graph& graph = model.graph();
  RankView rank{.mesh = model.mesh(), .is_reference = true};
  BlockWalker walker(model, graph, rank, step, scope, [&](const std::string& alias, Value outside) {
    if (!outside.node().needs_gradient) return outside;
    const Restore origin(graph.context.origin, 0);
    return graph.add(node::Named{{}, model.share_probe(outside, step, alias)}, {outside},
                     outside.type());
  });
  if (block.reference) {
    ExprSite site = model.site_for(step.name, walker.scope());
    return at_location(block.reference->location, [&] {
      return evaluate(*block.reference, site).stored(graph, "`reference`");
    });
  }
  try {
    return walker.run_local(block.local);
  } catch (InputError& error) {
    if (error.hint.empty() && model.spec().mesh.rank_count() > 1) {
      error.hint =
          "this is on one device, with whole tensors: a block with no `reference` must run there "
          "too";
    }
    throw;
  }
}

}  // namespace shardcheck
