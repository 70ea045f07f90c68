#include "compiler/expand/param_rules.hpp"

namespace shardcheck {

std::vector<Definition> ParamRuleRunner::names_in_module(const std::string& prefix,
                                                         const Location& location) const {
  std::vector<Definition> names;
  const std::map<std::string, Object>& all = model_.body_scopes()[0]->own();
  for (auto at = all.lower_bound(prefix); at != all.end() && at->first.starts_with(prefix); ++at) {
    // The whole batch's inputs, and its loss, are there already.
    if (!prefix.empty() || !late_.peek(at->first))
      names.push_back({{at->first.substr(prefix.size()), location}, {}});
  }
  return names;
}

Object ParamRuleRunner::summed(const Named& step, const std::vector<Object>& of_bodies) {
  const Object& first = of_bodies[0];
  if (model_.microbatch_count() == 1 || !first.holds_tensor()) return first;
  if (first.as<Object::List>()) {
    Object::List sums;
    for (size_t i = 0; i < first.list("").size(); ++i) {
      std::vector<Object> items;
      for (const Object& list : of_bodies) items.push_back(list.list("").at(i));
      sums.push_back(summed({text("{}.{}", step.name, i), step.location}, items));
    }
    return sums;
  }
  const Value example = first.tensor("");
  Graph& graph = *example.graph;
  if (!graph.sections()[example.node().section].in_body()) return first;
  Value& sum = sums_[step.name];
  if (sum) return sum;
  const Restore origin(graph.context.origin);
  model_.set_origin("", step, Phase::forward);
  std::vector<Value> terms;
  for (const Object& object : of_bodies) {
    const Value own = object.tensor("");
    if (own.shape() != example.shape()) {
      throw InputError(
          text("`{}` cannot be summed over the microbatches: it is {} in one, and {} in another",
               step.name, example.shape(), own.shape()),
          "reduce it over the batch in a step of the model");
    }
    const Restore in_body(graph.context.section, own.node().section);
    const Value wide = cast(own, arithmetic_type(own.dtype()));
    terms.push_back(graph.add_direct(node::Accumulate{example.id}, {wide}, wide.type()));
  }
  sum = graph.add(node::Total{}, terms, terms[0].type());
  return sum = is_floating(example.dtype()) ? cast(sum, graph.computed(example.dtype())) : sum;
}

ParamRuleRunner::Outcome ParamRuleRunner::run(const ParamRule& rule,
                                              const ModelBuilder::Variable& param,
                                              const std::function<Value()>& gradient,
                                              bool compared) {
  const std::string& name = param.name.name;
  const std::string module = name.substr(0, name.rfind('.') + 1);
  const std::string own_gradient = spelled(NameForm::gradient, "param");
  std::vector<Definition> lazy = names_in_module(module, rule.pattern.location);
  lazy.push_back({{own_gradient, rule.pattern.location}, {}});
  Scope around(late_, nullptr);
  around.define_lazily(lazy, [&](const Definition& wanted) -> Object {
    if (wanted.name == own_gradient) return gradient();
    std::vector<Object> of_bodies;
    for (const auto& body : model_.body_scopes())
      of_bodies.push_back(body->own().at(module + wanted.name));
    return summed({module + wanted.name, wanted.location}, of_bodies);
  });
  around.set("param", param.value);

  std::map<std::string, Value> results{{spelled(NameForm::next, name), param.value}};
  std::vector<ModelBuilder::Variable> states;
  const std::vector<int> sources = data_.initial_values(rule.state, name + ".", around);
  for (size_t i = 0; i < sources.size(); ++i) {
    const ModelBuilder::Variable& state =
        states.emplace_back(model_.add_state(sources[i], param.value));
    around.set(rule.state[i].name, state.value);
    results[spelled(NameForm::next, state.name.name)] = state.value;
  }
  Scope scope(around, nullptr);
  model_.run_late_steps(rule.update, scope, results, compared, name + ".");

  const auto next_of = [&](const std::string& subject) {
    const auto found = scope.own().find(spelled(NameForm::next, subject));
    return found == scope.own().end() ? Value{} : found->second.tensor("");
  };
  Outcome outcome{next_of("param"), {}};
  for (size_t i = 0; i < states.size(); ++i) {
    if (const Value next = next_of(rule.state[i].name))
      outcome.states.emplace_back(states[i], next);
  }
  return outcome;
}

}  // namespace shardcheck
