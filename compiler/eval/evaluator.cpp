#include "compiler/eval/evaluator.hpp"

#include <algorithm>

#include "compiler/eval/functions.hpp"
#include "compiler/eval/operators.hpp"
#include "compiler/eval/site.hpp"
#include "compiler/eval/unknown_function.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

using Kind = Expr::Kind;

// Runs `build` with the nodes that it adds belonging to the call `name`.
template <class Build>
Object as_call(const std::string& name, const Expr& expr, ExprSite& site,
               const BuiltinTraits& traits, const Build& build) {
  Graph& graph = site.graph;
  const int first_new = graph.size();
  const bool is_listed = !traits.is_collective;
  const Restore origin(graph.context.origin, graph.origins().number({.op = is_listed ? name : "",
                                                                     .serves = site.step,
                                                                     .location = expr.location,
                                                                     .phase = site.phase}));
  if (!traits.lists_gradient) graph.origins().unlist_gradient(graph.context.origin);
  Object result = build();
  if (const auto* tensor = result.as<Value>(); tensor && is_listed && tensor->graph == &graph) {
    // A call that changes nothing is still an op.
    if (tensor->id < first_new && traits.use != Use::block) result = alias(*tensor);
    if (result.as<Value>()->id >= first_new) result.as<Value>()->node().ends_call = true;
  }
  return result;
}

Object evaluate_operator(const Expr& expr, const std::string& symbol, const Object& a,
                         const Object& b, ExprSite& site) {
  const auto apply = [&] { return binary_operator(symbol, a, b, site.graph); };
  if (!a.as<Value>() && !b.as<Value>()) return apply();
  return as_call(operator_name(symbol, false), expr, site, {}, apply);
}

Object evaluate_binary(const Expr& expr, ExprSite& site) {
  const Object left = evaluate(expr.parts[0], site);
  if (expr.text != "and" && expr.text != "or")
    return evaluate_operator(expr, expr.text, left, evaluate(expr.parts[1], site), site);
  if (left.truth() == (expr.text == "or")) return left.truth();
  return evaluate(expr.parts[1], site).truth();
}

Object evaluate_comparison(const Expr& expr, ExprSite& site) {
  Object left = evaluate(expr.parts[0], site);
  for (size_t i = 1;; ++i) {
    Object right = evaluate(expr.parts[i], site);
    Object holds = evaluate_operator(expr, expr.parts[i].keyword, left, right, site);
    if (expr.parts.size() == 2 || !holds.truth() || i + 1 == expr.parts.size()) return holds;
    left = std::move(right);
  }
}

template <class Evaluate>
Object evaluate_list(const Expr& expr, ExprSite& site, const Evaluate& evaluate_item) {
  Object::List items;
  int64_t weight = 0;
  for (const Expr& part : expr.parts) {
    items.push_back(evaluate_item(part, site));
    if ((weight += items.back().weight()) > limits::list_length) {
      throw InputError(text("a list has at most {} items", limits::list_length),
                       "load(file) reads larger data");
    }
  }
  return items;
}

Object evaluate_attribute(const Expr& expr, ExprSite& site) {
  const Value x = evaluate(expr.parts[0], site).tensor(text("what has `.{}`", expr.text));
  if (expr.text == "shape") return Object::list_of(x.shape());
  if (expr.text == "ndim") return x.ndim();
  Shape reversed;
  for (int dim = x.ndim(); dim-- > 0;) reversed.push_back(dim);
  return as_call("transpose", expr, site, {}, [&] { return permute(x, reversed); });
}

Object evaluate_index(const Expr& expr, ExprSite& site) {
  const Object base = evaluate(expr.parts[0], site);
  Object::List indices;
  for (size_t i = 1; i < expr.parts.size(); ++i) indices.push_back(evaluate(expr.parts[i], site));
  if (!base.as<Value>()) return indexed(base, indices);
  return as_call("index", expr, site, {}, [&] { return indexed(base, indices); });
}

Object evaluate_slice(const Expr& expr, ExprSite& site) {
  const auto bound = [&](int part) -> std::optional<int64_t> {
    const Object value = evaluate(expr.parts[part], site);
    if (value.as<Object::None>()) return std::nullopt;
    return value.integer("a slice's bound");
  };
  return Object::Slice{bound(0), bound(1), bound(2)};
}

// `split` is both a block's function of an axis and torch's function of sizes.
bool splits_over_axis(const Expr& call, ExprSite& site) {
  const auto by_keyword = std::ranges::find(call.parts, "axis", &Expr::keyword);
  if (by_keyword != call.parts.end()) return true;
  if (call.parts.size() < 2 || !call.parts[1].keyword.empty()) return false;
  const Expr* word = &call.parts[1];
  while ((word->kind == Kind::list || word->kind == Kind::conditional) && !word->parts.empty())
    word = &word->parts.back();
  if (word->kind != Kind::name) return word->kind == Kind::string;
  if (std::ranges::count(site.spec.mesh.names(), word->text) > 0) return true;
  const Object* bound = site.scope->peek(word->text);
  while (bound && bound->as<Object::List>() && !bound->list("").empty())
    bound = &bound->list("").front();
  return !bound || bound->as<std::string>();
}

void check_use(const Builtin& builtin, const ExprSite& site) {
  if (builtin.traits.use == Use::data && site.kind != ExprSite::Kind::data) {
    throw InputError(text("{} makes data, so it belongs in `inputs` or `params`", builtin.name));
  }
  if (builtin.traits.use == Use::steps && !site.context) {
    throw InputError(text("{} can be used only in a step", builtin.name));
  }
  if (builtin.traits.use == Use::block && !site.rank &&
      (!builtin.traits.allowed_in_constants || site.kind != ExprSite::Kind::constant)) {
    throw InputError(text("{} can be used only in a `local` block", builtin.name),
                     "outside a block, give tensors a `place` and the collectives are inserted");
  }
}

Object evaluate_call(const Expr& call, ExprSite& site) {
  const Builtin* builtin =
      find_builtin(call.text, call.text == "split" && splits_over_axis(call, site));
  if (!builtin) refuse_unknown_function(call, site);
  check_use(*builtin, site);
  const int first_new = site.graph.size();
  Arguments arguments(call, builtin->parameters, [&](const Expr& argument, bool as_word) {
    const Restore scope(site.scope,
                        builtin->traits.draws_arguments_once ? site.first_step_scope : site.scope);
    return as_word ? evaluate_word(argument, site) : evaluate(argument, site);
  });
  site.first_argument_node = first_new;
  return as_call(call.text, call, site, builtin->traits,
                 [&] { return builtin->body(arguments, site); });
}

Object evaluate_unlocated(const Expr& expr, ExprSite& site) {
  switch (expr.kind) {
    case Kind::none: return {};
    case Kind::boolean: return expr.integer != 0;
    case Kind::integer: return expr.integer;
    case Kind::real: return expr.real;
    case Kind::string: return expr.text;
    case Kind::ellipsis: return Object::Ellipsis{};
    case Kind::name: return site.scope->get(expr.text, expr.location, expr.form);
    case Kind::list: return evaluate_list(expr, site, evaluate);
    case Kind::binary: return evaluate_binary(expr, site);
    case Kind::comparison: return evaluate_comparison(expr, site);
    case Kind::conditional:
      return evaluate(expr.parts[evaluate(expr.parts[0], site).truth() ? 1 : 2], site);
    case Kind::attribute: return evaluate_attribute(expr, site);
    case Kind::index: return evaluate_index(expr, site);
    case Kind::slice: return evaluate_slice(expr, site);
    case Kind::call: return evaluate_call(expr, site);
    case Kind::unary: break;
  }
  const Object x = evaluate(expr.parts[0], site);
  if (!x.as<Value>()) return unary_operator(expr.text, x);
  return as_call(operator_name(expr.text, true), expr, site, {},
                 [&] { return unary_operator(expr.text, x); });
}

}  // namespace

Object evaluate(const Expr& expr, ExprSite& site) {
  return at_location(expr.location, [&] { return evaluate_unlocated(expr, site); });
}

Object evaluate_word(const Expr& expr, ExprSite& site) {
  if (expr.kind == Kind::list) return evaluate_list(expr, site, evaluate_word);
  if (expr.kind == Kind::conditional)
    return evaluate_word(expr.parts[evaluate(expr.parts[0], site).truth() ? 1 : 2], site);
  if (expr.kind != Kind::name) return evaluate(expr, site);
  const Object* bound = site.scope->peek(expr.text);
  const bool holds_words = bound && !bound->holds_tensor() && !bound->is_number();
  return holds_words ? *bound : Object(expr.text);
}

Object evaluate_constant(const Expr& expr, Scope& scope, const Spec& spec) {
  Origins origins;
  Graph graph(origins, DType::float64);
  ExprSite site{.kind = ExprSite::Kind::constant, .spec = spec, .graph = graph, .scope = &scope};
  Object value = evaluate(expr, site);
  if (value.holds_tensor())
    throw InputError(expr.location, "a plain value belongs here, not a tensor");
  return value;
}

}  // namespace shardcheck
