#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(placement_tests)

namespace {

// `y` from the inputs a and b, and the param w, which are all 8 by 8.
Result placed(const std::string& expression, const std::string& place, const Sets& sets = {}) {
  Result result = run_spec(text(R"yaml(
    mesh: [x: 2, z: 1]
    inputs:
      a: normal([8, 8])
      b: normal([8, 8])
    params:
      w: normal([8, 8])
    model:
      - y: {}
      - loss: sum(y * y)
    place: {}
    )yaml",
                                expression, place),
                           sets);
  CHECK_PASSES(result);
  return result;
}

}  // namespace

BOOST_AUTO_TEST_CASE(an_op_runs_without_traffic_if_it_can) {
  const Result result = placed("a + b", "{a: [x, null]}");
  BOOST_TEST(calls_of(result) == "");
  BOOST_TEST(placement_of(result, "y") == "{x: shard(0)}");
}

BOOST_AUTO_TEST_CASE(a_param_keeps_its_sharding_or_else_the_first_operand_does) {
  BOOST_TEST(placement_of(placed("a + w", "{a: [x, null], w: [null, x]}"), "y") == "{x: shard(1)}");
  BOOST_TEST(placement_of(placed("a + b", "{a: [x, null], b: [null, x]}"), "y") == "{x: shard(0)}");
}

BOOST_AUTO_TEST_CASE(a_partial_value_passes_only_through_what_is_linear_in_it) {
  BOOST_TEST(placement_of(placed("-(a @ w).T * b", "{w: [x, null]}"), "y") == "{x: partial(sum)}");
  BOOST_TEST(calls_of(placed("relu(a @ w)", "{w: [x, null]}")) == "all_reduce(x)");
  BOOST_TEST(calls_of(placed("a @ w + b", "{w: [x, null], b: [x, null]}")) == "reduce_scatter(x)");
}

BOOST_AUTO_TEST_CASE(the_backward_of_a_redistribution_is_its_mirror) {
  BOOST_TEST(calls_of(placed("a @ w", "{w: [x, null], y: [x, null]}", {"train={}"})) ==
             "reduce_scatter(x) all_gather(x)");
}

BOOST_AUTO_TEST_CASE(nothing_is_inserted_on_an_axis_of_one_or_only_to_report) {
  BOOST_TEST(calls_of(placed("relu(a @ w)", "{w: [z, null]}")) == "");
  BOOST_TEST(placement_of(placed("a", "{a: [x, null]}"), "loss") == "{x: partial(sum)}");
}

BOOST_AUTO_TEST_CASE(a_reshape_that_moves_data_says_so) {
  BOOST_TEST(placed("reshape(a, [4, 16])", "{a: [x, null]}").verdict.notes.empty());
  CHECK_CONTAINS(words_of(placed("reshape(a, [64])", "{a: [null, x]}")), "moves data");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
