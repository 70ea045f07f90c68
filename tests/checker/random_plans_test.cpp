#include <boost/test/unit_test.hpp>
#include <cstdlib>

#include "tests/support/random_spec.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(random_plans_tests)

BOOST_AUTO_TEST_CASE(plans_made_only_of_placements_raise_no_false_alarm) {
  const char* asked = std::getenv("SHARDCHECK_RANDOM_PLANS");
  const int count = asked ? std::stoi(asked) : 1000;
  for (const auto& [dtype, cases] :
       {std::pair("dtype=float64", count), std::pair("dtype=float32", count / 8)}) {
    const Sets sets{dtype};
    // A few models diverge, and take the sine of 1e13. No two orders of arithmetic agree on those.
    int chaotic = 0;
    const std::optional<std::string> failing =
        find_counterexample(cases, [&](const std::string& yaml) {
          const Verdict verdict = run_spec(yaml, sets).verdict;
          const bool is_chaotic =
              verdict.status == Status::inconclusive &&
              std::string_view(verdict.error.value().what()).find("moves the reference as far") !=
                  std::string_view::npos;
          chaotic += int(is_chaotic);
          return verdict.status == Status::pass || is_chaotic;
        });
    BOOST_TEST(chaotic <= 1 + cases / 200);
    const std::string report = failing ? *failing + words_of(run_spec(*failing, sets)) : "";
    BOOST_TEST(!failing, sets[0] << "\n" << report);
  }
}

BOOST_AUTO_TEST_CASE(a_failing_plan_shrinks_to_one_with_little_else) {
  const std::string smallest = find_counterexample(100, [](const std::string& yaml) {
                                 return yaml.find("sharding:") == std::string::npos;
                               }).value();
  const Spec spec = spec_of(smallest);
  BOOST_TEST_CONTEXT(smallest) {
    BOOST_TEST(spec.sharding.general.level == 0);
    BOOST_TEST(spec.mesh.rank_count() == 1);
    BOOST_TEST(!spec.pipeline);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
