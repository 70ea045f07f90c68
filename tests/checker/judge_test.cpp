#include "checker/values/judge.hpp"

#include <boost/test/unit_test.hpp>

#include "core/tensor/elements.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
namespace {

// Two replicas of a tensor that should be [1, 2].
struct TwoReplicas {
  Comparison holding(double on_rank_0, double on_rank_1) const {
    const auto piece = [&](double first) { return tensor_of<double>(probe.type, {first, 2}); };
    Comparison comparison{.probe = &probe,
                          .pieces = {&mesh, {piece(on_rank_0), piece(on_rank_1)}},
                          .expected = piece(1)};
    comparison.measure();
    return comparison;
  }

  Mesh mesh{{"dp"}, {2}};
  Probe probe{.tensor = gradient_of("w"),
              .role = Probe::Role::param_gradient,
              .type = {DType::float64, {2}},
              .placement = Placement::replicated(1)};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(judge_tests, TwoReplicas)

BOOST_AUTO_TEST_CASE(the_floor_is_a_share_of_the_largest_element) {
  const Judge judge({.coarsest = DType::float32});
  BOOST_TEST(judge.rule(holding(1, 1)).bound() == 2 * 256 * 0x1p-23);
  BOOST_TEST(judge.rule(holding(1 + 5e-5, 1 + 5e-5)).holds());
  BOOST_TEST(!judge.rule(holding(1 + 7e-5, 1 + 7e-5)).holds());
  BOOST_TEST(!judge.rule(holding(1, 1 + 7e-5)).holds());
  BOOST_TEST(!judge.rule(holding(1, NAN)).holds());
}

BOOST_AUTO_TEST_CASE(a_stored_bound_widens_the_floor_and_the_users_replaces_both) {
  Comparison comparison = holding(1.25, 1.25);
  BOOST_TEST(!Judge(Bounds{}).rule(comparison).holds());
  comparison.stored_rounding = 0.25;
  BOOST_TEST(Judge(Bounds{}).rule(comparison).holds());
  BOOST_TEST(!Judge({.atol = 0.125}).rule(comparison).holds());
  BOOST_TEST(Judge({.atol = 0.125, .rtol = 0.0625}).rule(comparison).bound() == 0.25);
}

BOOST_AUTO_TEST_CASE(a_gradient_is_noise_only_beside_a_far_larger_one) {
  const Judge judge({.largest_gradients = {{0, 1e3}, {1, 1e15}}});
  Ruling ruling = judge.rule(holding(2, 2));
  judge.weigh(ruling, 0);
  BOOST_TEST(ruling.is_fault());
  judge.weigh(ruling, 1);
  BOOST_TEST((ruling.holds() && ruling.is_noise));
}

BOOST_AUTO_TEST_CASE(a_factor_near_one_is_given_to_the_digits_that_differ) {
  for (const auto& [factor, inverse] :
       {std::pair("0.9999997", "1.0000003"), std::pair("1.0000003", "1.0000003")}) {
    const std::string words = words_of(run_spec(text(R"yaml(
      mesh: [tp: 2]
      inputs: {{x: 'normal([8])'}}
      model:
        - y: {{local: [scaled: x * {}], reference: x}}
      )yaml",
                                                     factor)));
    CHECK_CONTAINS(words, text("y is {} times the reference", factor));
    CHECK_CONTAINS(words, text("off by {}.", inverse));
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
