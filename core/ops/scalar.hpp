#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/base/platform/portable.hpp"
#include "core/ops/power.hpp"
#include "core/tensor/reduction.hpp"

// Here and in every file that includes this one, a switch with no `default` must name every
// enumerator. So a function that lacks its row, a kernel or its gradient fails to compile.
#pragma GCC diagnostic error "-Wswitch"

namespace shardcheck {

/// The elementwise functions. Their order means nothing. A `_slope` is a derivative.
///
/// A new one gets its row and its arithmetic in this file, its gradient in
/// compiler/ops/primitives/elementwise.cpp, and its name in
/// compiler/eval/functions/elementwise.cpp.
enum class Function : uint8_t {
  copy,
  neg,
  abs,
  sign,
  relu,
  bit_not,
  exp,
  log,
  sqrt,
  rsqrt,
  tanh,
  sigmoid,
  sin,
  cos,
  gelu,
  gelu_slope,
  gelu_tanh,
  gelu_tanh_slope,
  silu,
  silu_slope,
  add,
  sub,
  mul,
  div,
  floor_div,
  mod,
  pow,
  maximum,
  minimum,
  fmax,
  fmin,
  eq,
  ne,
  lt,
  le,
  bit_and,
  bit_or,
  where,
};

/// The operands that may be partial sums, with the result then a partial sum too.
enum class LinearIn : uint8_t {
  none,
  all,       ///< All at once, as in a + b.
  each,      ///< Any one, as in a * b.
  first,     ///< As in a / b.
  branches,  ///< Both of those that the first chooses between.
};

/// What the compiler, the devices and the checker know of an elementwise function.
struct FunctionInfo {
  const char* name = nullptr;
  int arity = 0;
  bool gives_reals = false;     ///< Its result is floating even if the operands are integers.
  bool compares = false;        ///< It gives 0 or 1, which a graph stores as a boolean.
  bool is_bitwise = false;      ///< It takes no floating operand.
  bool rounds = false;          ///< A floating result may be inexact.
  bool needs_positive = false;  ///< It may not be finite unless the first operand is above zero.
  bool divides = false;         ///< By its second operand.
  bool is_cheap = false;        ///< Computing it twice costs less than storing a large result.
  LinearIn linear_in = LinearIn::none;
};

/// The table of elementwise functions. It is a switch so that the compiler finds a missing row.
constexpr FunctionInfo function_info(Function function) {
  using enum Function;
  // clang-format off
  switch (function) {
    case copy: return {.name = "copy", .arity = 1, .is_cheap = true, .linear_in = LinearIn::all};
    case neg: return {.name = "neg", .arity = 1, .is_cheap = true, .linear_in = LinearIn::all};
    case abs: return {.name = "abs", .arity = 1, .is_cheap = true};
    case sign: return {.name = "sign", .arity = 1, .is_cheap = true};
    case relu: return {.name = "relu", .arity = 1, .is_cheap = true};
    case bit_not: return {.name = "bit_not", .arity = 1, .is_bitwise = true, .is_cheap = true};
    case exp:
      return {.name = "exp", .arity = 1, .gives_reals = true, .rounds = true, .is_cheap = true};
    case log:
      return {.name = "log", .arity = 1, .gives_reals = true, .rounds = true,
              .needs_positive = true};
    case sqrt:
      return {.name = "sqrt", .arity = 1, .gives_reals = true, .rounds = true,
              .needs_positive = true};
    case rsqrt:
      return {.name = "rsqrt", .arity = 1, .gives_reals = true, .rounds = true,
              .needs_positive = true};
    case tanh: return {.name = "tanh", .arity = 1, .gives_reals = true, .rounds = true};
    case sigmoid: return {.name = "sigmoid", .arity = 1, .gives_reals = true, .rounds = true};
    case sin: return {.name = "sin", .arity = 1, .gives_reals = true, .rounds = true};
    case cos: return {.name = "cos", .arity = 1, .gives_reals = true, .rounds = true};
    case gelu: return {.name = "gelu", .arity = 1, .gives_reals = true, .rounds = true};
    case gelu_slope: return {.name = "gelu_slope", .arity = 1, .gives_reals = true, .rounds = true};
    case gelu_tanh: return {.name = "gelu_tanh", .arity = 1, .gives_reals = true, .rounds = true};
    case gelu_tanh_slope:
      return {.name = "gelu_tanh_slope", .arity = 1, .gives_reals = true, .rounds = true};
    case silu:
      return {.name = "silu", .arity = 1, .gives_reals = true, .rounds = true, .is_cheap = true};
    case silu_slope: return {.name = "silu_slope", .arity = 1, .gives_reals = true, .rounds = true};
    case add:
      return {.name = "add", .arity = 2, .rounds = true, .is_cheap = true,
              .linear_in = LinearIn::all};
    case sub:
      return {.name = "sub", .arity = 2, .rounds = true, .is_cheap = true,
              .linear_in = LinearIn::all};
    case mul:
      return {.name = "mul", .arity = 2, .rounds = true, .is_cheap = true,
              .linear_in = LinearIn::each};
    case div:
      return {.name = "div", .arity = 2, .gives_reals = true, .rounds = true, .divides = true,
              .linear_in = LinearIn::first};
    case floor_div: return {.name = "floor_div", .arity = 2, .divides = true};
    case mod: return {.name = "mod", .arity = 2, .divides = true};
    case pow: return {.name = "pow", .arity = 2, .rounds = true, .needs_positive = true};
    case maximum: return {.name = "maximum", .arity = 2, .is_cheap = true};
    case minimum: return {.name = "minimum", .arity = 2, .is_cheap = true};
    case fmax: return {.name = "fmax", .arity = 2, .is_cheap = true};
    case fmin: return {.name = "fmin", .arity = 2, .is_cheap = true};
    case eq: return {.name = "eq", .arity = 2, .compares = true, .is_cheap = true};
    case ne: return {.name = "ne", .arity = 2, .compares = true, .is_cheap = true};
    case lt: return {.name = "lt", .arity = 2, .compares = true, .is_cheap = true};
    case le: return {.name = "le", .arity = 2, .compares = true, .is_cheap = true};
    case bit_and: return {.name = "bit_and", .arity = 2, .is_bitwise = true, .is_cheap = true};
    case bit_or: return {.name = "bit_or", .arity = 2, .is_bitwise = true, .is_cheap = true};
    case where:
      return {.name = "where", .arity = 3, .is_cheap = true, .linear_in = LinearIn::branches};
  }
  // clang-format on
  return {};
}

/// The functions are `Function(0)` to `Function(function_count - 1)`.
constexpr int function_count = [] {
  int count = 0;
  while (function_info(Function(count)).arity > 0) ++count;
  return count;
}();

namespace scalar {

constexpr double inverse_sqrt_2 = 0.70710678118654752440;
constexpr double inverse_sqrt_2_pi = 0.39894228040143267794;
constexpr double gelu_cubic = 0.044715;

// Integers wrap round, and dividing one by zero gives zero: devices refuse that beforehand.
SHARDCHECK_SHARED int64_t integer_function(Function function, int64_t a, int64_t b, int64_t c) {
  using enum Function;
  const auto wide_a = uint64_t(a);
  const auto wide_b = uint64_t(b);
  const bool divides = b != 0 && b != -1;
  switch (function) {
    case copy: return a;
    case neg: return int64_t(0 - wide_a);
    case abs: return a < 0 ? int64_t(0 - wide_a) : a;
    case sign: return (a > 0 ? 1 : 0) - (a < 0 ? 1 : 0);
    case relu: return a < 0 ? 0 : a;
    case bit_not: return ~a;
    case add: return int64_t(wide_a + wide_b);
    case sub: return int64_t(wide_a - wide_b);
    case mul: return int64_t(wide_a * wide_b);
    case div: return divides ? a / b : int64_t(wide_a * wide_b);
    case floor_div:
      return divides ? a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0)
                     : int64_t(wide_a * wide_b);
    case mod: return divides ? a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0) : 0;
    case bit_and: return a & b;
    case bit_or: return a | b;
    case pow: {
      if (b < 0 && a != 1 && a != -1) return 0;
      uint64_t result = 1;
      uint64_t base = wide_a;
      for (uint64_t rest = wide_b; rest != 0; rest >>= 1, base *= base) {
        if ((rest & 1) != 0) result *= base;
      }
      return int64_t(result);
    }
    case maximum:
    case fmax: return a > b ? a : b;
    case minimum:
    case fmin: return a < b ? a : b;
    case eq: return a == b ? 1 : 0;
    case ne: return a != b ? 1 : 0;
    case lt: return a < b ? 1 : 0;
    case le: return a <= b ? 1 : 0;
    case where: return a != 0 ? b : c;
    // The operands of these are converted to a floating type first.
    case exp:
    case log:
    case sqrt:
    case rsqrt:
    case tanh:
    case sigmoid:
    case sin:
    case cos:
    case gelu:
    case gelu_slope:
    case gelu_tanh:
    case gelu_tanh_slope:
    case silu:
    case silu_slope: break;
  }
  return a;
}

template <class T>
SHARDCHECK_SHARED T floored_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
SHARDCHECK_SHARED T real_function(Function function, T a, T b, T c) {
  using enum Function;
  const T half = 0.5;
  const T stretch = 2 * inverse_sqrt_2_pi;
  switch (function) {
    case copy: return a;
    case neg: return -a;
    case abs: return std::fabs(a);
    case sign: return T(a > 0 ? 1 : 0) - T(a < 0 ? 1 : 0);
    case relu: return a < 0 ? T(0) : a;
    case exp: return std::exp(a);
    case log: return std::log(a);
    case sqrt: return std::sqrt(a);
    case rsqrt: return 1 / std::sqrt(a);
    case tanh: return std::tanh(a);
    case sigmoid: return 1 / (1 + std::exp(-a));
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    case gelu: return half * a * (1 + std::erf(a * T(inverse_sqrt_2)));
    case gelu_slope:
      return half * (1 + std::erf(a * T(inverse_sqrt_2))) +
             a * T(inverse_sqrt_2_pi) * std::exp(-half * a * a);
    case gelu_tanh: return half * a * (1 + std::tanh(stretch * (a + T(gelu_cubic) * a * a * a)));
    case gelu_tanh_slope: {
      const T squashed = std::tanh(stretch * (a + T(gelu_cubic) * a * a * a));
      return half * (1 + squashed) +
             half * a * (1 - squashed * squashed) * stretch * (1 + T(3 * gelu_cubic) * a * a);
    }
    case silu: return a / (1 + std::exp(-a));
    case silu_slope: {
      const T gate = 1 / (1 + std::exp(-a));
      return gate * (1 + a * (1 - gate));
    }
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case div: return a / b;
    case floor_div: return b == 0 ? a / b : std::round((a - floored_remainder(a, b)) / b);
    case mod: return floored_remainder(a, b);
    case pow: return settled_power<T>(std::pow(a, b), a, b);
    case maximum: return a > b || a != a ? a : b;
    case minimum: return a < b || a != a ? a : b;
    case fmax: return a > b || b != b ? a : b;
    case fmin: return a < b || b != b ? a : b;
    case eq: return a == b ? T(1) : T(0);
    case ne: return a != b ? T(1) : T(0);
    case lt: return a < b ? T(1) : T(0);
    case le: return a <= b ? T(1) : T(0);
    case where: return a != 0 ? b : c;
    // The compiler refuses floating operands for these.
    case bit_not:
    case bit_and:
    case bit_or: break;
  }
  return a;
}

}  // namespace scalar

/// One element of `function`, for T of double, float or int64_t. Unused operands are ignored.
/// `relu`, `maximum` and `minimum` pass a NaN on, as in torch. `fmax` and `fmin` skip it.
template <class T>
SHARDCHECK_SHARED T apply(Function function, T a, T b, T c) {
  if constexpr (std::is_integral_v<T>) {
    return scalar::integer_function(function, a, b, c);
  } else {
    return scalar::real_function(function, a, b, c);
  }
}

/// The function that merges two partial results. An average is a sum until its last step.
SHARDCHECK_SHARED Function merging_function(Reduction reduction) {
  if (reduction == Reduction::max) return Function::maximum;
  return reduction == Reduction::min ? Function::minimum : Function::add;
}

/// The same for the buffers of two ranks. NCCL's maximum and minimum skip a NaN, so ours do.
SHARDCHECK_SHARED Function collective_function(Reduction reduction) {
  if (reduction == Reduction::max) return Function::fmax;
  return reduction == Reduction::min ? Function::fmin : Function::add;
}

/// The order of op::TopIndices: whether `a`, at index `i`, comes before `b`, at index `j`.
template <class T>
SHARDCHECK_SHARED bool comes_before(T a, int64_t i, T b, int64_t j, bool largest) {
  if (a == b || (a != a && b != b)) return i < j;
  return (a > b || a != a) == largest;
}

/// The reduction of no elements.
template <class T>
SHARDCHECK_SHARED T neutral_element(Reduction reduction) {
  if (reduction != Reduction::max && reduction != Reduction::min) return 0;
  if constexpr (std::is_integral_v<T>) {
    return reduction == Reduction::max ? INT64_MIN : INT64_MAX;
  } else {
    return T(reduction == Reduction::max ? -INFINITY : INFINITY);
  }
}

}  // namespace shardcheck
