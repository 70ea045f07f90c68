#include <cmath>

#include "compiler/eval/functions.hpp"
#include "compiler/eval/operators.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

using F = Function;

// On a tensor, or on a plain number.
Object of_one(Function function, const Object& x) {
  if (!x.is_number()) return map(function, {x.tensor("the argument")});
  if (x.is_integer() && function == F::sign) return apply<int64_t>(function, x.integer(""), 0, 0);
  if (x.is_integer() && (function == F::abs || function == F::relu)) {
    return x.integer("") >= 0 ? x : function == F::abs ? unary_operator("-", x) : Object(0);
  }
  return checked_real(apply(function, x.number(""), 0.0, 0.0));
}

Object of_two(Function function, const Object& a, const Object& b, Graph& graph) {
  if (a.is_integer() && b.is_integer())
    return apply<int64_t>(function, a.integer(""), b.integer(""), 0);
  if (a.is_number() && b.is_number()) return apply(function, a.number(""), b.number(""), 0.0);
  return map(function, {a.operand(graph, "an argument"), b.operand(graph, "an argument")});
}

template <Function function>
Object unary(const Arguments& a, ExprSite& /*site*/) {
  return of_one(function, a["x"]);
}

template <Function function>
Object binary(const Arguments& a, ExprSite& site) {
  return of_two(function, a["x"], a["other"], site.graph);
}

Object gelu(const Arguments& a, ExprSite& /*site*/) {
  return of_one(a.choice("approximate", {"none", "tanh"}) == "tanh" ? F::gelu_tanh : F::gelu,
                a["x"]);
}

// Unlike maximum and minimum, it gives `x` all the gradient on a bound.
Object clamp(const Arguments& a, ExprSite& site) {
  if (!a.has("min") && !a.has("max")) throw InputError("clamp needs `min` or `max`");
  Object x = a["x"];
  for (const bool is_lower : {true, false}) {
    const char* name = is_lower ? "min" : "max";
    if (!a.has(name)) continue;
    if (x.is_number() && a[name].is_number()) {
      x = of_two(is_lower ? F::maximum : F::minimum, x, a[name], site.graph);
      continue;
    }
    const Value value = x.operand(site.graph, "the argument");
    const Value bound = a[name].operand(site.graph, "a bound");
    x = where(is_lower ? map(F::lt, {value, bound}) : map(F::lt, {bound, value}), bound, value);
  }
  return x;
}

Object choose(const Arguments& a, ExprSite& site) {
  if (a["condition"].is_number() && a["x"].is_number() && a["other"].is_number()) {
    return a["condition"].truth() ? a["x"] : a["other"];
  }
  return where(a["condition"].operand(site.graph, "the condition"),
               a["x"].operand(site.graph, "an argument"),
               a["other"].operand(site.graph, "an argument"));
}

// As in Python, a plain number gives an integer, so it can be a size.
Object whole_number(double value) {
  if (!(std::fabs(value) < 0x1p62)) throw InputError(text("{} is too large for an integer", value));
  return int64_t(value);
}

Object round_down(const Arguments& a, ExprSite& /*site*/) {
  if (a["x"].is_integer()) return a["x"];
  return a["x"].is_number() ? whole_number(std::floor(a.number("x", 0))) : floor(a.x());
}

Object round_to_even(const Arguments& a, ExprSite& site) {
  if (!a["x"].is_number() || a.has("decimals"))
    return round(a["x"].stored(site.graph, "the argument"), a.integer("decimals", 0));
  return a["x"].is_integer() ? a["x"] : whole_number(std::nearbyint(a.number("x", 0)));
}

Object smooth_relu(const Arguments& a, ExprSite& site) {
  return softplus(a["x"].stored(site.graph, "the argument"), a.number("beta", 1),
                  a.number("threshold", 20));
}

Object masked_fill(const Arguments& a, ExprSite& site) {
  const Value x = a.x();
  const Value mask = a.tensor("mask");
  return cast(where(mask, cast(a["value"].operand(site.graph, "`value`"), x.dtype()), x),
              x.dtype());
}

Object cast_to(const Arguments& a, ExprSite& site) {
  if (!a.has("dtype")) throw InputError("cast needs a type");
  return cast(a["x"].operand(site.graph, "the argument"),
              dtype_argument(a, site, site.graph.float_type));
}

Object scale_grad(const Arguments& a, ExprSite& site) {
  const Value x = a["x"].as<Value>()
                      ? a.x()
                      : cast(a["x"].operand(site.graph, "the argument"), site.graph.float_type);
  if (a["c"].is_number()) {
    return with_gradient(
        x, x, [c = a.number("c", 1)](const Backward& backward) { return backward.gradient * c; });
  }
  if (broadcast_shapes(x.shape(), a.tensor("c").shape()) != x.shape()) {
    throw InputError(
        text("`c` of shape {} does not broadcast to {}", a.tensor("c").shape(), x.shape()));
  }
  return with_gradient(
      x, x, [](const Backward& backward) { return backward.gradient * backward.operand(2); },
      {a.tensor("c")});
}

}  // namespace

Builtins elementwise_functions() {
  return {{"exp", "x", unary<F::exp>},
          {"log", "x", unary<F::log>},
          {"sqrt", "x", unary<F::sqrt>},
          {"rsqrt", "x", unary<F::rsqrt>},
          {"abs", "x", unary<F::abs>},
          {"tanh", "x", unary<F::tanh>},
          {"sigmoid", "x", unary<F::sigmoid>},
          {"sin", "x", unary<F::sin>},
          {"cos", "x", unary<F::cos>},
          {"relu", "x", unary<F::relu>},
          {"silu", "x", unary<F::silu>},
          {"gelu", "x approximate?", gelu},
          {"softplus", "x beta? threshold?", smooth_relu},
          {"sign", "x", unary<F::sign>},
          {"floor", "x", round_down},
          {"round", "x decimals?", round_to_even},
          {"masked_fill", "x mask value", masked_fill},
          {"maximum", "x other", binary<F::maximum>},
          {"minimum", "x other", binary<F::minimum>},
          {"clamp", "x min? max?", clamp},
          {"where", "condition x other", choose},
          {"cast", "x dtype|type", cast_to},
          {"detach", "x", [](const Arguments& a, ExprSite&) -> Object { return detach(a.x()); }},
          {"scale_grad", "x c", scale_grad},
          {"dropout", "x p? training? seed? piece? whole?", dropout}};
}

}  // namespace shardcheck
