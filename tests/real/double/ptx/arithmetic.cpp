// The instructions that C++ has no operator for.
#include "tests/real/double/machine.hpp"
#include "tests/real/double/ptx/thread.hpp"

namespace shardcheck::test_double::ptx {
namespace {

// The compiler may not move a volatile access past a change of the rounding mode.
template <class T>
T fma_towards(int direction, T a, T b, T c) {
  const volatile T first = a;
  std::fesetround(direction);
  const volatile T result = std::fma(first, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

}  // namespace

// NVIDIA gives only a bound on the error. Powers of two stay exact, as exp(0) relies on.
float approximate(float exact) {
  static const auto skew = uint32_t(setting("SHARDCHECK_DOUBLE_SKEW", 1));
  constexpr uint32_t fraction = 0x7F'FFFF;
  const auto word = std::bit_cast<uint32_t>(exact);
  return std::isnormal(exact) && (word & fraction) != 0 ? f32(word + skew) : exact;
}

float directed_fma(int direction, float a, float b, float c) {
  return fma_towards(direction, a, b, c);
}

double directed_fma(int direction, double a, double b, double c) {
  return fma_towards(direction, a, b, c);
}

int64_t saturated(double whole, int from_bits, int to_bits) {
  const int64_t most = INT64_MAX >> (64 - to_bits);
  if (std::isnan(whole)) return from_bits == 64 || to_bits == 64 ? -most - 1 : 0;
  if (std::abs(whole) < std::ldexp(1, to_bits - 1)) return int64_t(whole);
  return whole > 0 ? most : -most - 1;
}

Word field(Word start, Word length) {
  if (start >= 64) return 0;
  return (length >= 64 ? ~Word{0} : (Word{1} << length) - 1) << start;
}

}  // namespace shardcheck::test_double::ptx
