#include <span>

#include "compiler/ops/rules.hpp"

namespace shardcheck {
namespace {

using F = Function;

int category(DType type) { return is_floating(type) ? 2 : is_integer(type) ? 1 : 0; }

// As in torch: a tensor of no dims, and then a plain number, counts only if it is of a higher
// category than the rest.
DType common_type(std::span<const Value> operands) {
  std::optional<DType> result;
  for (const int tier : {0, 1, 2}) {
    std::optional<DType> own;
    for (const Value& operand : operands) {
      if ((operand.node().is_number ? 2 : operand.ndim() == 0 ? 1 : 0) != tier) continue;
      const DType type =
          tier == 2 && is_floating(operand.dtype()) ? operand.graph->float_type : operand.dtype();
      own = own ? promote(*own, type) : type;
    }
    if (own && (!result || category(*own) > category(*result))) result = own;
  }
  return operands[0].graph->computed(result.value());
}

Value as_real(Value condition, Value like) { return cast(condition, like.dtype()); }

Value unless(Value condition, Value gradient) {
  return where(condition, number(*gradient.graph, 0), gradient);
}

// The gradient before broadcasting is undone.
Value broadcast_gradient(Function function, const Backward& backward, int index) {
  const Value g = backward.gradient;
  Graph& graph = *g.graph;
  const auto a = [&] { return backward.operand(0); };
  const auto b = [&] { return backward.operand(1); };
  const auto is_zero = [&](Value x) { return map(F::eq, {x, number(graph, 0)}); };
  switch (function) {
    case F::copy:
    case F::add: return g;
    case F::neg: return -g;
    case F::abs: return g * map(F::sign, {a()});
    case F::relu: return unless(map(F::le, {backward.result(), number(graph, 0)}), g);
    case F::exp: return g * backward.result();
    case F::log: return g / a();
    case F::sqrt: return g / (backward.result() * 2);
    case F::rsqrt: return g * (backward.result() / a() * -0.5);
    case F::tanh: return g * (number(graph, 1) - backward.result() * backward.result());
    case F::sigmoid: return g * (backward.result() * (number(graph, 1) - backward.result()));
    case F::sin: return g * map(F::cos, {a()});
    case F::cos: return g * -map(F::sin, {a()});
    case F::gelu: return g * map(F::gelu_slope, {a()});
    case F::gelu_tanh: return g * map(F::gelu_tanh_slope, {a()});
    case F::silu: return g * map(F::silu_slope, {a()});
    case F::sub: return index == 0 ? g : -g;
    case F::mul: return g * backward.operand(1 - index);
    case F::div: return index == 0 ? g / b() : g * -(backward.result() / b());
    case F::mod: return index == 0 ? g : g * -map(F::floor_div, {a(), b()});
    case F::pow:
      if (index == 1)
        return g * unless(is_zero(a()), backward.result() * map(F::log, {a()}, g.dtype()));
      return g * unless(is_zero(b()), b() * map(F::pow, {a(), b() - integer_constant(graph, 1)}));
    case F::maximum:
    case F::minimum: {
      const Value loses = (function == F::maximum) == (index == 0) ? map(F::lt, {a(), b()})
                                                                   : map(F::lt, {b(), a()});
      return g * unless(loses, number(graph, 1) - as_real(map(F::eq, {a(), b()}), g) * 0.5);
    }
    case F::where: return index == 1 ? where(a(), g, number(graph, 0)) : unless(a(), g);
    // These are constant wherever they are continuous.
    case F::sign:
    case F::floor_div:
    case F::eq:
    case F::ne:
    case F::lt:
    case F::le:
    case F::bit_not:
    case F::bit_and:
    case F::bit_or: return {};
    // Only collectives and gradients use these, and nothing is differentiated twice.
    case F::fmax:
    case F::fmin:
    case F::gelu_slope:
    case F::gelu_tanh_slope:
    case F::silu_slope: break;
  }
  throw std::logic_error("a gradient reaches a function that has none");
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t dim = 0; dim < shorter.size(); ++dim) {
    int64_t& size = shape[dim + shape.size() - shorter.size()];
    if (size == 1) size = shorter[dim];
    if (shorter[dim] != size && shorter[dim] != 1) {
      throw InputError(text("the shapes {} and {} do not broadcast", a, b));
    }
  }
  return shape;
}

Value map(Function function, const std::vector<Value>& operands, std::optional<DType> dtype) {
  Graph& graph = *operands[0].graph;
  const FunctionInfo info = function_info(function);
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  DType common = common_type(std::span(operands).subspan(function == F::where ? 1 : 0));
  if (info.gives_reals && !is_floating(common)) common = graph.float_type;
  if (info.is_bitwise && is_floating(common)) {
    throw InputError("`&`, `|` and `~` take booleans or integers, not floating tensors",
                     "they bind tighter than comparisons: write (a > 0) & (b > 0)");
  }
  if ((function == F::sub || function == F::neg) && common == DType::boolean) {
    throw InputError("booleans cannot be subtracted or negated", "use `~`, or cast them first");
  }
  const DType result = dtype.value_or(info.compares ? DType::boolean : common);
  return graph.add(op::Map{function, arithmetic_type(promote(common, result))}, operands,
                   {result, shape});
}

Factors rules::factors(const op::Map& map, const TypedNode& typed) {
  Factors factors = Factors::alike(0, typed.result().ndim());
  for (int i = 0; i < typed.operand_count(); ++i) {
    factors.operands.push_back(typed.broadcast_factors(i, typed.result().shape));
  }
  const DType result = typed.result().dtype;
  if (result == DType::boolean) return factors;
  // A cast to integers or to 8 bits rounds each share, which is far from rounding their sum.
  if (map.function == F::copy &&
      (is_float8(result) || category(result) < category(typed.operand(0).dtype)))
    return factors;
  switch (function_info(map.function).linear_in) {
    case LinearIn::none: break;
    case LinearIn::all: factors.linear_together(); break;
    case LinearIn::each: factors.linear_in_each({0, 1}); break;
    case LinearIn::first: factors.linear_in_each({0}); break;
    case LinearIn::branches: factors.linear_together().linear = {1, 2}; break;
  }
  return factors;
}

Value rules::gradient(const op::Map& map, const Backward& backward, int operand) {
  const Value stretched = broadcast_gradient(map.function, backward, operand);
  return stretched ? sum_to(stretched, backward.operand_type(operand).shape) : stretched;
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype && !x.node().is_number) return x;
  return x.graph->add(op::Map{F::copy, arithmetic_type(x.dtype())}, {x}, {dtype, x.shape()});
}

Value where(Value condition, Value a, Value b) {
  if (condition.dtype() != DType::boolean) {
    throw InputError(text("a condition must be a tensor of booleans, not of {}", condition.dtype()),
                     "compare it, as in `mask > 0`");
  }
  return map(F::where, {condition, a, b});
}

Value operator-(Value x) { return map(F::neg, {x}); }
Value operator+(Value a, Value b) { return map(F::add, {a, b}); }
Value operator-(Value a, Value b) { return map(F::sub, {a, b}); }
Value operator*(Value a, Value b) { return map(F::mul, {a, b}); }
Value operator/(Value a, Value b) { return map(F::div, {a, b}); }
Value operator+(Value a, double b) { return a + number(*a.graph, b); }
Value operator*(Value a, double b) { return a * number(*a.graph, b); }
Value operator/(Value a, double b) { return a / number(*a.graph, b); }

}  // namespace shardcheck
