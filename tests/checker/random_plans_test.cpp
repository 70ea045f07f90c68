#include <boost/test/unit_test.hpp>
#include <cstdlib>

#include "tests/support/random_spec.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(random_plans_tests)

BOOST_AUTO_TEST_CASE(plans_made_only_of_placements_raise_no_false_alarm) {
  const char* asked = std::getenv("SHARDCHECK_RANDOM_PLANS");
  const int count = asked ? std::stoi(asked) : 1000;
  for (int seed = 0; seed < count; ++seed) {
    const std::string yaml = random_spec(seed);
    const Result result = run_spec(yaml, {seed % 8 == 0 ? "dtype=float32" : "dtype=float64"});
    BOOST_TEST(result.verdict.status == Status::pass, "seed " << seed << "\n"
                                                              << yaml << words_of(result));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
