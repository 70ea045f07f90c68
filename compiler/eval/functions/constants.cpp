#include <algorithm>
#include <cmath>

#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

DType natural_type(const Object::List& numbers, const ExprSite& site) {
  if (numbers.empty() || !std::ranges::all_of(numbers, &Object::is_integer))
    return site.graph.float_type;
  return std::ranges::all_of(numbers, [](const Object& item) { return item.as<bool>(); })
             ? DType::boolean
             : DType::int64;
}

template <int value>
Object filled(const Arguments& a, ExprSite& site) {
  return full(site.graph, {dtype_argument(a, site, site.graph.float_type), a.integers("shape")},
              value);
}

template <int value>
Object filled_like(const Arguments& a, ExprSite& site) {
  return full(site.graph, {dtype_argument(a, site, a.x().dtype()), a.x().shape()}, value);
}

Object full_of(const Arguments& a, ExprSite& site) {
  const TensorType type{dtype_argument(a, site, natural_type({a["value"]}, site)),
                        a.integers("shape")};
  const double value = a["value"].number("`value`");
  if (!is_integer(type.dtype) || !a["value"].is_integer()) return full(site.graph, type, value);
  return site.graph.add(op::Full{value, a.integer("value")}, {}, type);
}

Object arange(const Arguments& a, ExprSite& site) {
  if (!a.has("start") && !a.has("end")) throw InputError("arange needs an end");
  const Object start = a.has("end") && a.has("start") ? a["start"] : Object(0);
  const Object end = a.has("end") ? a["end"] : a["start"];
  const Object step = a.has("step") ? a["step"] : Object(1);
  const double steps = (end.number("`end`") - start.number("`start`")) / step.number("`step`");
  if (!(steps >= 0 && steps < 0x1p56))
    throw InputError("arange never reaches its end with this step");
  const bool are_integers = start.is_integer() && end.is_integer() && step.is_integer();
  Value values = cast(iota(site.graph, int64_t(std::ceil(steps))),
                      are_integers ? DType::int64 : DType::float64);
  if (step.number("") != 1) values = values * step.operand(site.graph, "");
  if (start.number("") != 0) values = values + start.operand(site.graph, "");
  return cast(values, dtype_argument(a, site, are_integers ? DType::int64 : site.graph.float_type));
}

Object eye(const Arguments& a, ExprSite& site) {
  const Value rows = unsqueeze(iota(site.graph, a.integer("n")), 1);
  return cast(map(Function::eq, {rows, iota(site.graph, a.integer("m", a.integer("n")))}),
              dtype_argument(a, site, site.graph.float_type));
}

Object tensor(const Arguments& a, ExprSite& site) {
  Shape shape;
  const Object::List leaves = a["data"].flattened(shape);
  const TensorType type{dtype_argument(a, site, natural_type(leaves, site)), shape};
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const Object& leaf : leaves) {
    reals.push_back(leaf.number("each item of a tensor"));
    if (leaf.is_integer()) integers.push_back(leaf.integer(""));
  }
  return literal(site.graph, integers.size() == leaves.size() ? tensor_of(type, integers)
                                                              : tensor_of(type, reals));
}

}  // namespace

Builtins constant_functions() {
  return {{"zeros", "shape|size* dtype?", filled<0>},
          {"ones", "shape|size* dtype?", filled<1>},
          {"zeros_like", "x dtype?", filled_like<0>},
          {"ones_like", "x dtype?", filled_like<1>},
          {"full", "shape|size value|fill_value dtype?", full_of},
          {"arange", "start? end? step? dtype?", arange},
          {"eye", "n m? dtype?", eye},
          {"tensor", "data dtype?", tensor}};
}

}  // namespace shardcheck
