#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/base/platform/portable.hpp"

namespace shardcheck {

/// The elementwise functions, by number of operands. A `_slope` is a derivative. Comparisons give 0
/// or 1 in the operands' type.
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
  eq,
  ne,
  lt,
  le,
  bit_and,
  bit_or,
  where,
};

constexpr int function_count = int(Function::where) + 1;

constexpr bool is_comparison(Function function) {
  return function >= Function::eq && function <= Function::le;
}

enum class Reduction : uint8_t { sum, avg, max, min };

constexpr bool adds(Reduction op) { return op == Reduction::sum || op == Reduction::avg; }

namespace scalar {

constexpr double inverse_sqrt_2 = 0.70710678118654752440;
constexpr double inverse_sqrt_2_pi = 0.39894228040143267794;
constexpr double gelu_cubic = 0.044715;

// Integers wrap round, and dividing one by zero gives zero: devices refuse that beforehand.
SHARDCHECK_SHARED int64_t integer_function(Function function, int64_t a, int64_t b) {
  using enum Function;
  const auto wide_a = uint64_t(a);
  const auto wide_b = uint64_t(b);
  const bool divides = b != 0 && b != -1;
  switch (function) {
    case neg: return int64_t(0 - wide_a);
    case abs: return a < 0 ? int64_t(0 - wide_a) : a;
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
    default: return a;
  }
}

template <class T>
SHARDCHECK_SHARED T floored_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
SHARDCHECK_SHARED T real_function(Function function, T a, T b) {
  using enum Function;
  const T half = 0.5;
  const T stretch = 2 * inverse_sqrt_2_pi;
  switch (function) {
    case neg: return -a;
    case abs: return std::fabs(a);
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
    case pow: return std::pow(a, b);
    default: return a;
  }
}

}  // namespace scalar

/// One element of `function`, for T of double, float or int64_t. Unused operands are ignored.
/// `relu`, `maximum` and `minimum` pass a NaN on, as in torch.
template <class T>
SHARDCHECK_SHARED T apply(Function function, T a, T b, T c) {
  using enum Function;
  switch (function) {
    case sign: return T(a > 0 ? 1 : 0) - T(a < 0 ? 1 : 0);
    case relu: return a < 0 ? T(0) : a;
    case maximum: return a > b || a != a ? a : b;
    case minimum: return a < b || a != a ? a : b;
    case eq: return a == b ? T(1) : T(0);
    case ne: return a != b ? T(1) : T(0);
    case lt: return a < b ? T(1) : T(0);
    case le: return a <= b ? T(1) : T(0);
    case where: return a != 0 ? b : c;
    default:
      if constexpr (std::is_integral_v<T>) {
        return scalar::integer_function(function, a, b);
      } else {
        return scalar::real_function(function, a, b);
      }
  }
}

/// The function that merges two partial results. An average is a sum until its last step.
SHARDCHECK_SHARED Function merging_function(Reduction reduction) {
  if (reduction == Reduction::max) return Function::maximum;
  return reduction == Reduction::min ? Function::minimum : Function::add;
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
