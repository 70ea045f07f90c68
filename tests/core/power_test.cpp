#include "core/ops/power.hpp"

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <limits>

#include "core/ops/scalar.hpp"

namespace shardcheck::testing {
namespace {

// Whether a library that is up to four last places off, as CUDA's may be, still gives `expected`.
template <class T>
bool always_settles_on(T expected, T base, T exponent) {
  bool settles = apply<T>(Function::pow, base, exponent, 0) == expected;
  for (const T towards : {T(0), 2 * expected}) {
    T estimate = expected;
    for (int places = 0; places <= 4; ++places, estimate = std::nextafter(estimate, towards))
      settles = settles && scalar::settled_power(estimate, base, exponent) == expected;
  }
  return settles;
}

template <class T>
void check_powers_of_integers() {
  const int64_t largest = int64_t{1} << std::numeric_limits<T>::digits;
  for (int64_t base = -300; base <= 300; ++base) {
    int64_t power = 1;
    for (int exponent = 0; base != 0 && exponent < 60 && std::abs(power) <= largest; ++exponent) {
      BOOST_TEST(always_settles_on(T(power), T(base), T(exponent)), base << " ** " << exponent);
      power *= base;
    }
    if (const int64_t cube = base * base * base; cube > 0 && cube <= largest)
      BOOST_TEST(always_settles_on(T(cube), T(base * base), T(1.5)), base << " squared ** 1.5");
  }
}

}  // namespace

BOOST_AUTO_TEST_SUITE(power_tests)

BOOST_AUTO_TEST_CASE(a_whole_power_is_exact_whatever_the_library_gives) {
  check_powers_of_integers<double>();
  check_powers_of_integers<float>();
  BOOST_TEST(always_settles_on(0x1p63, 0.5, -63.0));
  BOOST_TEST(always_settles_on(3.0, 6561.0, 0.125));
  BOOST_TEST(always_settles_on(1.0, HUGE_VAL, 0.0));
  BOOST_TEST(always_settles_on(1.0, -1.0, HUGE_VAL));
}

// The exponents and the base are not quite 1/3 and 1/10. The results are Python's.
BOOST_AUTO_TEST_CASE(a_power_next_to_a_whole_number_stays_on_its_own_side) {
  BOOST_TEST(always_settles_on(2.0, 8.0, 1.0 / 3));
  BOOST_TEST(always_settles_on(3.9999999999999996, 64.0, 1.0 / 3));
  BOOST_TEST(always_settles_on(9.999999999999998, 1000.0, 1.0 / 3));
  BOOST_TEST(always_settles_on(99.99999999999999, 0.1, -2.0));
  BOOST_TEST(always_settles_on(2.0000000000000004, std::sqrt(2.0), 2.0));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
