// Part of loops.cpp, and so compiled once for each instruction set.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "sim/vector/loops.hpp"

namespace shardcheck {
namespace {

template <class T>
SHARDCHECK_ALWAYS_INLINE inline T multiply_add(T a, T b, T c) {
#if defined(__FMA__) || defined(__aarch64__)
  return std::fma(a, b, c);
#else
  return a * b + c;
#endif
}

// 1 / k!, the terms of exp's series.
constexpr double series_terms[] = {1.,
                                   1.,
                                   1. / 2,
                                   1. / 6,
                                   1. / 24,
                                   1. / 120,
                                   1. / 720,
                                   1. / 5040,
                                   1. / 40320,
                                   1. / 362880,
                                   1. / 3628800,
                                   1. / 39916800,
                                   1. / 479001600,
                                   1. / 6227020800};

// Each step waits for the last, so a step is taken in several vectors before the next one is.
template <class T>
SHARDCHECK_ALWAYS_INLINE inline void exponentials_side_by_side(T* result, const T* from, T shift) {
  constexpr bool is_float = std::is_same_v<T, float>;
  using Bits = std::conditional_t<is_float, uint32_t, uint64_t>;
  constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  constexpr int degree = is_float ? 7 : 13;
  constexpr T lowest = is_float ? -87 : -708;
  constexpr T highest = T(is_float ? 88.72283 : 709.782712893384);
  // The first part of ln 2 has so few bits that its multiples are exact.
  constexpr T ln2_high = T(is_float ? 0x1.62e4p-1 : 0x1.62e42feep-1);
  constexpr T ln2_low = T(is_float ? 1.4286068203094173e-6 : 1.9082149292705877e-10);
  // Adding this rounds to a whole number, which is then in the low bits of the sum.
  constexpr T rounder = T(Bits{3} << (fraction_bits - 1));

  // exp(x) = 2^n exp(r), where r is at most half of ln 2 in size.
  T x[loop_width];
  T rounded[loop_width];
  T r[loop_width];
  T series[loop_width];
#pragma omp simd
  for (int i = 0; i < loop_width; ++i) {
    x[i] = from[i] - shift;
    rounded[i] = multiply_add(x[i], std::numbers::log2e_v<T>, rounder);
    const T n = rounded[i] - rounder;
    r[i] = multiply_add(n, -ln2_low, multiply_add(n, -ln2_high, x[i]));
    series[i] = T(series_terms[degree]);
  }
#pragma GCC unroll 13
  for (int k = degree - 1; k >= 0; --k) {
    const auto term = T(series_terms[k]);
#pragma omp simd
    for (int i = 0; i < loop_width; ++i) series[i] = multiply_add(series[i], r[i], term);
  }
#pragma omp simd
  for (int i = 0; i < loop_width; ++i) {
    const Bits exponent = std::bit_cast<Bits>(rounded[i]) << fraction_bits;
    const auto inside = std::bit_cast<T>(std::bit_cast<Bits>(series[i]) + exponent);
    const T beyond = x[i] * T(INFINITY);  // A NaN stays one.
    result[i] = x[i] < lowest ? T(0) : x[i] <= highest ? inside : beyond;
  }
}

// exp(x - shift), for a multiple of `loop_width` elements. Eigen's is slower, as it reaches the
// subnormals. Here they are zero, which a mask of -inf needs.
template <class T>
void exponentials(T* result, const T* x, T shift, int64_t count) {
  for (int64_t i = 0; i < count; i += loop_width)
    exponentials_side_by_side(result + i, x + i, shift);
}

}  // namespace
}  // namespace shardcheck
