#include "compiler/expand/data_builder.hpp"

#include "compiler/eval/evaluator.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {

DataBuilder::DataBuilder(const Spec& spec, Origins& origins, bool widens)
    : spec_(spec), widens_(widens), inputs_(origins, spec.dtype), initial_(origins, spec.dtype) {
  Scope scope(&spec.vars);
  Scope first_step(&spec.vars);
  define(spec.inputs, "", inputs_, scope, first_step);
  define(spec.inputs, "", inputs_, first_step, first_step);
  for (const Definition& input : spec.inputs)
    add_source(input, scope.get(input.name, input.location).tensor(""));
}

std::vector<int> DataBuilder::initial_values(const std::vector<Definition>& definitions,
                                             const std::string& prefix, Scope& scope) {
  Scope inner(scope, {});
  define(definitions, prefix, initial_, inner, inner);
  std::vector<int> found;
  for (const Definition& definition : definitions) {
    const Named full{prefix + definition.name, definition.location};
    if (!has(full.name))
      add_source(full, inner.get(definition.name, definition.location).tensor(""));
    found.push_back(numbers_.at(full.name));
    if (sources_[found.back()].location != full.location)
      throw InputError(full.location, text("`{}` is defined twice", full.name));
  }
  return found;
}

void DataBuilder::define(const std::vector<Definition>& definitions, const std::string& prefix,
                         Graph& graph, Scope& scope, Scope& first_step) {
  scope.define_lazily(definitions, [&, prefix](const Definition& definition) -> Object {
    ExprSite site{.kind = ExprSite::Kind::data,
                  .spec = spec_,
                  .graph = graph,
                  .scope = &scope,
                  .step = prefix + definition.name,
                  .first_step_scope = &first_step};
    return at_location(definition.expr.location, [&] {
      const Value value = evaluate(definition.expr, site).stored(graph, text("`{}`", site.step));
      if (value.graph != &graph)
        throw InputError("a param can use only the shape of a step, not its values");
      return value;
    });
  });
}

void DataBuilder::add_source(const Named& name, Value value) {
  if (widens_ && is_floating(value.dtype()) && !is_float8(value.dtype()))
    value = cast(value, DType::float64);
  const Probe probe{
      .tensor = {name.name}, .role = Probe::Role::data, .source = int(sources_.size())};
  value.graph->add(node::Observe{probe}, {value}, {});
  numbers_[name.name] = int(sources_.size());
  sources_.push_back({.name = name.name,
                      .location = name.location,
                      .type = value.type(),
                      .is_input = value.graph == &inputs_});
}

}  // namespace shardcheck
