#include "compiler/expand/step_walker.hpp"

#include <algorithm>

#include "compiler/eval/evaluator.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// Adds the names of `inner` that are not `hidden` to `outer`, under `prefix`.
void expose(const Scope& inner, const std::vector<std::string>& hidden, const std::string& prefix,
            Scope& outer) {
  for (const auto& [name, value] : inner.own()) {
    if (std::ranges::find(hidden, name) == hidden.end()) outer.set(prefix + name, value);
  }
}

}  // namespace

Object StepWalker::run(const Steps& steps, Scope& scope, const std::string& prefix) {
  Object value;
  for (const Step& step : steps) {
    value = at_location(step.location, [&] {
      return run_step(step, {in_full(step, prefix), step.name}, scope);
    });
    scope.define(step, value);
  }
  return value;
}

Object::List StepWalker::collect(const std::string& pattern) {
  Object::List found;
  for (const auto& [name, value] : finished_) {
    if (matches(pattern, std::string_view(name).substr(unseen_prefix_))) found.push_back(value);
  }
  return found;
}

Object StepWalker::finish(const Named& step, Object value, const Expr* expr, ExprSite* site) {
  if (++steps_run_ > limits::steps) {
    throw InputError(
        step.location,
        text("with each module, repeat and loop expanded, there are over {} steps", limits::steps));
  }
  finished_.emplace_back(step.name, define(step, std::move(value), expr, site));
  return finished_.back().second;
}

Object StepWalker::run_step(const Step& step, const Instance& instance, Scope& scope) {
  const Restore group(graph_.context.recompute_group);
  const Expr& expr = step.expr;
  const bool is_call = expr.kind == Expr::Kind::call;
  const bool calls_module = is_call && spec_.modules.contains(expr.text);
  const bool repeats = is_call && expr.text == "repeat";
  begin_step(instance.name.name, step.loop || calls_module || repeats);
  if (step.block) return finish(instance.name, run_block(instance.name, *step.block, scope));
  if (step.loop) return finish(instance.name, run_loop(*step.loop, instance, scope));
  if (calls_module) {
    return at_location(expr.location, [&] {
      return run_module(expr.text, bind(expr.text, expr, 0, instance, scope), instance, scope);
    });
  }
  if (repeats) {
    return at_location(expr.location, [&] { return run_repeat(expr, instance, scope); });
  }
  ExprSite site = site_for(instance.name.name, scope);
  return finish(instance.name, evaluate(expr, site), &expr, &site);
}

StepWalker::Bound StepWalker::bind(const std::string& module, const Expr& call, size_t skipped,
                                   const Instance& instance, Scope& scope) {
  const std::vector<std::string>& names = spec_.modules.at(module).args;
  const auto refusal = [&] {
    return InputError(text("the module `{}` takes the arguments [{}]", module, join(names, ", ")));
  };
  if (call.parts.size() - skipped != names.size()) throw refusal();
  // An axis may be passed by its bare name.
  Scope::Vars axes;
  for (const std::string& axis : spec_.mesh.names()) {
    if (!scope.peek(axis)) axes[axis] = axis;
  }
  Scope with_axes(scope, {}, &axes);
  ExprSite site = site_for(instance.name.name, with_axes);
  Bound bound(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const Expr& argument = call.parts[skipped + i];
    const size_t slot =
        argument.keyword.empty() ? i : std::ranges::find(names, argument.keyword) - names.begin();
    if (slot == names.size() || !bound[slot].first.empty()) throw refusal();
    bound[slot] = {names[slot], evaluate(argument, site)};
  }
  return bound;
}

Object StepWalker::run_module(const std::string& name, const Bound& arguments,
                              const Instance& instance, Scope& scope) {
  if (std::ranges::count(open_modules_, name) > 0)
    throw InputError(text("the module `{}` calls itself", name));
  if (open_modules_.size() >= limits::nesting)
    throw InputError(text("modules are nested over {} deep", limits::nesting));
  const Module& module = spec_.modules.at(name);
  Scope inner(&spec_.vars);
  for (const auto& [argument, value] : arguments) inner.set(argument, value);
  add_params(module.params, instance.name.name + ".", inner);
  open_modules_.push_back(name);
  Object value = run(module.steps, inner, instance.name.name + ".");
  open_modules_.pop_back();
  expose(inner, module.args, instance.local + ".", scope);
  return finish(instance.name, std::move(value));
}

Object StepWalker::run_loop(const Loop& loop, const Instance& instance, Scope& scope) {
  ExprSite site = site_for(instance.name.name, scope);
  const int64_t times = evaluate(loop.times, site).integer("`times`");
  if (times < 0 || times > limits::steps)
    throw InputError(text("`times` must be from 0 to {}, not {}", limits::steps, times));
  Scope::Vars carried;
  for (const Definition& start : loop.carry) carried[start.name] = evaluate(start.expr, site);
  Object value =
      carried.contains(loop.steps.back().name) ? carried.at(loop.steps.back().name) : Object();
  for (int64_t i = 0; i < times; ++i) {
    Scope::Vars given = carried;
    if (!loop.index.empty()) given[loop.index] = i;
    Scope inner(scope, {}, &given);
    value = run(loop.steps, inner, text("{}.{}.", instance.name.name, i));
    for (auto& [name, latest] : carried) latest = *inner.peek(name);
    expose(inner, {}, text("{}.{}.", instance.local, i), scope);
  }
  for (const auto& [name, latest] : carried) scope.set(text("{}.{}", instance.local, name), latest);
  return value;
}

Object StepWalker::run_repeat(const Expr& call, const Instance& instance, Scope& scope) {
  if (call.parts.size() < 3 || call.parts[0].kind != Expr::Kind::name) {
    throw InputError("repeat takes a module, a count and the module's arguments",
                     "for example: repeat(block, 4, x)");
  }
  const std::string& module = call.parts[0].text;
  if (!spec_.modules.contains(module)) {
    std::vector<std::string> known;
    for (const auto& [name, defined] : spec_.modules) known.push_back(name);
    throw InputError(call.parts[0].location, text("there is no module `{}`", module),
                     suggestion(module, known));
  }
  ExprSite site = site_for(instance.name.name, scope);
  const int64_t count = evaluate(call.parts[1], site).integer("the count of a repeat");
  if (count < 0 || count > limits::steps) {
    throw InputError(
        text("the count of a repeat must be from 0 to {}, not {}", limits::steps, count));
  }
  Bound arguments = bind(module, call, 2, instance, scope);
  for (int64_t i = 0; i < count; ++i) {
    const Instance one{{text("{}.{}", instance.name.name, i), instance.name.location},
                       text("{}.{}", instance.local, i)};
    const Restore group(graph_.context.recompute_group);
    reach_instance(instance.name.name, i, count);
    begin_step(one.name.name, true);
    arguments[0].second = run_module(module, arguments, one, scope);
    scope.set(one.local, arguments[0].second);
  }
  Object value = finish(instance.name, arguments[0].second);
  reach_instance(instance.name.name, count, count);
  return value;
}

}  // namespace shardcheck
