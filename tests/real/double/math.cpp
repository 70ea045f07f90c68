// Takes the place of the C library's `pow` in the whole program. On a rank, a result that could
// round is a last place too small, as CUDA's may be.
#include <cmath>

#include "tests/real/double/machine.hpp"

namespace {

template <class T>
T inexact_power(T base, T exponent) {
  const auto power = T(powl(base, exponent));
  const bool is_exact = shardcheck::test_double::global_rank() < 0 || !std::isnormal(power);
  return is_exact ? power : std::nextafter(power, T(0));
}

}  // namespace

extern "C" double pow(double base, double exponent) noexcept {
  return inexact_power(base, exponent);
}

extern "C" float powf(float base, float exponent) noexcept { return inexact_power(base, exponent); }
