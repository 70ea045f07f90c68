#pragma once

#include <cmath>

#include "core/base/platform/portable.hpp"

// A library's `pow` may be off by a few last places: CUDA's gives 2.9999999999999996 for 3 ** 1.
// Next to a whole number that decides a cast or a comparison. So there the power is computed again,
// with only the operations that IEEE 754 makes the same on every device.
namespace shardcheck::scalar {

/// A number of about 100 bits. `high` is the double nearest to it, and `low` is the rest.
struct DoubleDouble {
  double high = 0;
  double low = 0;
};

SHARDCHECK_SHARED DoubleDouble exact_sum(double a, double b) {
  const double sum = a + b;
  const double from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

SHARDCHECK_SHARED DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + (a.low + b.low));
}

SHARDCHECK_SHARED DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
  const double product = a.high * b.high;
  return exact_sum(product, std::fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high));
}

SHARDCHECK_SHARED DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
  const double quotient = a.high / b.high;
  return exact_sum(quotient, (a + b * DoubleDouble{-quotient}).high / b.high);
}

/// `base ** exponent` to about 80 bits and then rounded, for a positive base and a normal result.
SHARDCHECK_SHARED_OUT_OF_LINE double precise_power(double base, double exponent) {
  const DoubleDouble one{1};
  const DoubleDouble log_2{0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
  int twos = 0;
  double mantissa = std::frexp(base, &twos);
  if (mantissa < 0.7) {
    mantissa *= 2;
    --twos;
  }
  // log m is 2 (s + s^3 / 3 + s^5 / 5 + ...), where s = (m - 1) / (m + 1) is below 0.18 in size.
  const DoubleDouble s = DoubleDouble{mantissa - 1} / exact_sum(mantissa, 1);
  const DoubleDouble square = s * s;
  DoubleDouble series;
  for (int odd = 35; odd > 0; odd -= 2) series = series * square + one / DoubleDouble{double(odd)};
  const DoubleDouble logarithm =
      (DoubleDouble{2} * s * series + DoubleDouble{double(twos)} * log_2) * DoubleDouble{exponent};
  const double doublings = std::round(logarithm.high / log_2.high);
  const DoubleDouble rest = logarithm + DoubleDouble{-doublings} * log_2;
  DoubleDouble exponential = one;
  for (int term = 20; term > 0; --term)
    exponential = one + exponential * rest / DoubleDouble{double(term)};
  return std::ldexp(exponential.high, int(doublings));
}

/// A library's `estimate` of `base ** exponent`, corrected if it is next to a whole number that a
/// cast to int64 could give.
template <class T>
SHARDCHECK_SHARED T settled_power(T estimate, T base, T exponent) {
  const double doubt = sizeof(T) == sizeof(double) ? 0x1p-48 : 0x1p-19;  // 16 last places or more.
  const double size = std::fabs(double(estimate));
  const bool is_in_doubt =
      size > 0.5 && size < 0x1p64 && std::fabs(size - std::rint(size)) <= doubt * size;
  if (!is_in_doubt) return estimate;
  const double magnitude = std::fabs(double(base));
  const T power = magnitude == 1 || exponent == 0 ? T(1) : T(precise_power(magnitude, exponent));
  return estimate < 0 ? -power : power;
}

}  // namespace shardcheck::scalar
