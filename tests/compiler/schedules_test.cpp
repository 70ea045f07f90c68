#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(schedules_tests)

namespace {

const std::string stack = R"yaml(
  mesh: [pp: 2, dp: 2]
  inputs:
    x: normal([24, 4])
  modules:
    layer:
      args: [h]
      params: {w: "normal([4, 4], std=0.4)"}
      steps: [out: tanh(h @ w)]
  model:
    - first: repeat(layer, 2, x)
    - rest: repeat(layer, 6, first)
    - loss: mean(rest * rest)
  place: {x: {dp: shard(0)}}
  pipeline: {axis: pp, split: [first, rest]}
  train: {optimizer: sgd(lr=0.1), microbatches: 2}
)yaml";

Result run_written(const std::string& lists) {
  return run_spec(stack, {"pipeline.schedule=" + lists});
}

std::vector<int> stages_of(const Result& result, const std::string& name) {
  return std::ranges::find(result.plan.tensors, TensorId{name}, &TensorSummary::id)->stages;
}

}  // namespace

BOOST_AUTO_TEST_CASE(several_repeats_are_shared_out_as_one_down_and_up_a_v) {
  const Result result = run_spec(stack, {"pipeline.schedule=zero_bubble_v"});
  CHECK_PASSES(result);
  for (const auto& [name, stage] :
       {std::pair("first.1.w", 0), {"rest.0.w", 1}, {"rest.3.w", 1}, {"rest.4.w", 0}})
    BOOST_TEST(stages_of(result, name) == std::vector{stage}, name);
  // With a name for each later stage, it is a list of where they begin.
  BOOST_TEST(stages_of(run_spec(stack, {"mesh.pp=3"}), "rest.0.w") == std::vector{2});
}

// Table 2 of "Zero Bubble Pipeline Parallelism": (p - 1)(F + B - W) of idle time, and 1F1B's
// memory.
BOOST_AUTO_TEST_CASE(zero_bubble_idles_for_a_third_as_long_as_1f1b) {
  const auto plan = [](const char* schedule) {
    return plan_spec(stack,
                     {"mesh.pp=4", "train.microbatches=12", text("pipeline.schedule={}", schedule)})
        .plan.pipeline.value();
  };
  BOOST_TEST(plan("1f1b").bubble == 3.0 * 3 / (12 * 3), boost::test_tools::tolerance(1e-12));
  BOOST_TEST(plan("zero_bubble").bubble == 3.0 / (12 * 3), boost::test_tools::tolerance(1e-12));
  BOOST_TEST(plan("zero_bubble").in_flight == std::vector({4, 4, 4, 4}),
             boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(the_weights_gradients_wait_for_their_own_pass) {
  const Sets sets{"pipeline.schedule=[[0F0, 0F1, 0B0, 0B1], [1F0, 1F1, 1I0, 1I1, 1W0, 1W1]]",
                  "sharding={axis: dp, level: 2}"};
  const Result result = run_spec(stack, sets);
  CHECK_PASSES(result);
  CHECK_CONTAINS(calls_of(result, 2), "send(pp) send(pp) reduce_scatter(dp)");
  BOOST_TEST(calls_of(result, 2).find("reduce_scatter(dp) send") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_schedule_that_waits_in_a_circle_is_a_hang_of_those_stages_alone) {
  const Result result = run_spec(
      stack,
      {"mesh.pp=3",
       "pipeline.schedule=[[0F0, 0F1, 0B0, 0B1], [1F0, 1B0, 1F1, 1B1], [2F0, 2F1, 2B0, 2B1]]"});
  const Finding& hang = result.verdict.findings.at(0);
  BOOST_TEST(hang.kind == FindingKind::hang);
  BOOST_TEST(hang.ranks == std::vector({2, 3, 4, 5}), boost::test_tools::per_element());
  BOOST_TEST(hang.location.source() == "1B0");
  CHECK_CONTAINS(hang.message(), "needs 2B0, which comes after 2F1");
}

BOOST_AUTO_TEST_CASE(a_schedule_that_cannot_be_meant_is_refused_at_its_place) {
  for (const auto& [second, cause, place] :
       {std::tuple("1F0, 1B0, 1F1", "omits `1B1`", "["),
        {"1F0, 1B0, 1F1, 1I1", "omits `1W1`", "["},
        {"1F0, 1B0, 1F1, 1B1, 1F1", "twice", "1F1"},
        {"1F0, 1B0, 1F1, 1B1, 1W1", "repeats a backward pass", "1W1"},
        {"1F0, 1B0, 1F1, 1W1, 1I1", "comes before `1I1`", "1W1"},
        {"1B0, 1F0, 1F1, 1B1", "comes before `1F0`", "1B0"},
        {"1F0, 1B0, 1F2, 1B2", "`train.microbatches` is 2", "1F2"},
        {"1F0, 1B0, 1F1, 0B1", "chunk 0 is on stage 0", "0B1"},
        {"1F0, 1X0", "no pass", "1X0"},
        {"1F0, 1F99999999999", "no pass", "1F9"}}) {
    const Result result = run_written(text("[[0F0, 0F1, 0B0, 0B1], [{}]]", second));
    CHECK_CONTAINS(result.verdict.error.value().what(), cause);
    BOOST_TEST(result.verdict.error->location.source().starts_with(place), second);
  }
  CHECK_CONTAINS(run_written("[[0F0, 0B0]]").verdict.error.value().what(), "there are 2 stages");
  CHECK_CONTAINS(run_written("absent.csv").verdict.error.value().what(), "absent.csv");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
