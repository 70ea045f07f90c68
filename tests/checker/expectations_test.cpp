#include <boost/test/unit_test.hpp>
#include <cmath>

#include "checker/values/distance.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(expectations_tests)

namespace {

// y is [[8, 8], [8, 8]], partial over tp, and is all-reduced for the relu: 32 bytes.
std::string verdict_on(const std::string& expect) {
  const Result result = run_spec(R"yaml(
    vars: {calls: 1}
    mesh: [tp: 2]
    params:
      w: full([2, 2], 2.0)
    model:
      - y: w @ w.T
      - loss: sum(relu(y))
    place: {w: {tp: shard(1)}}
    train: {}
    expect: )yaml" + expect);
  return std::string(result.verdict.status == Status::fail
                         ? to_string(result.verdict.findings.at(0).kind)
                         : to_string(result.verdict.status));
}

// The case is on line 2, and fails wherever it applies.
std::vector<Result> cases_with(const std::string& when, const Sets& sets = {}) {
  const ScratchFolder folder;
  const std::string path =
      folder.write("spec.yaml", "expect:\n  cases: [{max_memory: 1, when: " + when + R"yaml(}]
vars: {keep: true, rows: 4, cells: 2 * rows}
mesh: [dp: 2, pp: 1]
dtype: float32
params: {w: "normal([rows])"}
model: [loss: sum(w), other: mean(w)]
pipeline: {axis: pp, split: [other], schedule: 1f1b}
sharding: {axis: dp, level: 1}
train: {optimizer: sgd, accumulate: mean, loss: loss}
runtime: {streams: 1}
sweep: {mesh.dp: [1, 2], vars.rows: [4, 8], train.loss: [loss, other]}
)yaml");
  std::vector<Result> results = plan_file(path, sets);
  BOOST_TEST_REQUIRE(results.size() >= 4U);
  return results;
}

}  // namespace

BOOST_AUTO_TEST_CASE(each_key_holds_when_true_and_fails_when_not) {
  const std::vector<std::array<std::string, 3>> cases{
      {"{ops: [..., matmul, all_reduce, relu, ...]}", "{ops: [..., matmul, relu, ...]}",
       "sequence"},
      {"{collectives: [c_allreduce_sum]}", "{collectives: []}", "sequence"},
      {"{counts: {all_reduce(tp): calls}}", "{counts: {all_reduce(tp): calls + 1}}", "sequence"},
      {"{counts: {all_reduce: {max: 1}}}", "{counts: {all_reduce: {min: 2}}}", "sequence"},
      {"{counts: {all_reduce in backward: 0}}", "{counts: {all_reduce in forward: 0}}", "sequence"},
      {"{counts: {relu for loss: 1}}", "{counts: {relu for y: 1}}", "sequence"},
      {"{counts: {tp=1: {relu: 1}}}", "{counts: {tp=-1: {relu: 2}}}", "sequence"},
      {"{placements: {y: {tp: partial}}}", "{placements: {y: {tp: replicate}}}", "sequence"},
      {"{max_bytes_sent: 32}", "{max_bytes_sent: 31B}", "budget"},
      {"{max_memory: 1KiB}", "{max_memory: 47}", "budget"},
      {"{values: {loss: 32, grad(w): [[8, 8], [8, 8]]}}", "{values: {loss: 32.001}}", "value"},
      {"{runtime: {streams: 1}}", "{runtime: {streams: 2}}", "sequence"},
      {"{cases: [{when: calls > 1, max_memory: 1}]}",
       "{cases: [{when: {mesh.tp: 2}, max_memory: 1}]}", "budget"},
      {"{max_memory: 1, fails: {kind: budget}}", "{fails: {kind: hang}}", "hang"},
      {"{counts: {'tp=1, tp=-1': {relu: 1}}}", "{counts: {'tp=0, tp=1': {relu: 2}}}", "error"},
      {"{ops: {tp=0: [...]}}", "{ops: {'tp=0, tp=-1': []}}", "error"},
      {"{counts: {relu in update: 0}}", "{counts: {relu in forward in update: 0}}", "error"},
      {"{counts: {gelu: 0}}", "{counts: {all_gahter: 0}}", "error"},
      {"{counts: {all_gather for y: 0}}", "{counts: {all_gather for yy: 0}}", "error"}};
  for (const auto& [holds, fails, kind] : cases) {
    BOOST_TEST(verdict_on(holds) == "pass", holds << " gives " << verdict_on(holds));
    BOOST_TEST(verdict_on(fails) == kind, fails << " gives " << verdict_on(fails));
  }
}

BOOST_AUTO_TEST_CASE(every_feature_and_model_meets_its_expectations) {
  for (const char* folder : {"specs/features", "specs/models"}) {
    BOOST_TEST(spec_files(folder).size() >= 10U);
    for (const std::string& file : spec_files(folder)) {
      for (const Result& result : run_file(file)) CHECK_PASSES(result);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_case_applies_however_its_value_is_spelt) {
  for (const std::string when : {"mesh.tp: 2", "vars.rows: 1024", "dtype: bfloat16"}) {
    const Result result = plan_spec(
        "vars: {n: 2, rows: 1_024}\nmesh: [tp: n]\ndtype: bf16\nmodel: [y: relu(ones(1))]\n"
        "expect: {cases: [{when: {" +
        when + "}, counts: {gelu: 1}}]}");
    BOOST_TEST(result.verdict.status == Status::fail, when);
  }
}

BOOST_AUTO_TEST_CASE(a_when_that_can_never_hold_is_an_error_in_every_case) {
  for (const char* when :
       {"{dtype: bflaot16}", "{dtype: [float32, flaot16]}", "{dtype: int64}", "{mesh.pp: 0}",
        "{mesh.pp: two}", "{mesh.pp: []}", "{pipeline.schedule: gpip}", "{pipeline.axis: p}",
        "{sharding.level: 4}", "{train.optimizer: adma}", "{train.accumulate: avg}",
        "{vars.keep: flase}", "{runtime.streams: 3}", "{mesh.pp: 8, dtpye: float32}",
        "{mesh.dp: 3}", "{train.loss: lost}", "size(dp) > 2", "rows == 3", "1 > 2"}) {
    for (const Result& result : cases_with(when)) {
      BOOST_TEST(result.verdict.status == Status::error, when);
      CHECK_CONTAINS(words_of(result), "spec.yaml:2:");
    }
  }
}

BOOST_AUTO_TEST_CASE(a_when_that_the_sweep_meets_is_no_error_though_its_key_is_pinned) {
  for (const char* when : {"{mesh.dp: 2}", "{mesh.dp: [2, 8], vars.rows: 8}",
                           "size(dp) > 1 and keep", "{vars.cells: 16, mesh.dp: 2}"}) {
    const std::vector<Result> all = cases_with(when);
    BOOST_TEST(std::ranges::count(all, Status::fail, status_of) > 0, when);
    BOOST_TEST(std::ranges::count(all, Status::error, status_of) == 0, when);
    for (const Result& result : cases_with(when, {"mesh.dp=1"})) {
      CHECK_PASSES(result);
      BOOST_TEST(result.verdict.notes.empty(), when);
    }
  }
  BOOST_TEST(cases_with("{mesh.dp: 4}", {"mesh.dp=4"}).at(0).verdict.status == Status::fail);
}

BOOST_AUTO_TEST_CASE(a_when_that_is_meant_for_other_settings_gets_a_note) {
  for (const auto& [when, setting] : {std::pair("{dtype: float16}", "dtype=float16"),
                                      {"not keep", "vars.keep=false"},
                                      {"{pipeline.schedule: gpipe}", "pipeline.schedule=gpipe"}}) {
    const Result result = cases_with(when).at(0);
    CHECK_PASSES(result);
    CHECK_CONTAINS(join(result.verdict.notes, ""), "is not checked");
    BOOST_TEST(cases_with(when, {setting}).at(0).verdict.status == Status::fail, when);
  }
}

BOOST_AUTO_TEST_CASE(an_including_spec_may_sweep_fewer_values_than_the_cases_have) {
  CHECK_PASSES(plan_spec(text("include: ['{}']\nsweep: {{sharding.level: [0]}}",
                              source_path("specs/features/expectations.yaml")),
                         {"sharding.level=0"}));
}

BOOST_AUTO_TEST_CASE(a_broken_expectation_is_reported_though_the_spec_is_too_large_to_run) {
  const std::string huge = "inputs: {x: 'normal([2 ** 40])'}\nmodel: [y: x + 1]\n";
  BOOST_TEST(run_spec(huge).verdict.status == Status::inconclusive);
  BOOST_TEST(run_spec(huge + "expect: {max_memory: 1GiB}").verdict.status == Status::fail);
}

BOOST_AUTO_TEST_CASE(a_margin_of_zeros_gives_way_and_one_of_nan_does_not) {
  BOOST_TEST((Margin{1e-3, 1}.is_closer_to_failing({0, 0})));
  BOOST_TEST((!Margin{1, 1}.is_closer_to_failing({NAN, 1})));
  BOOST_TEST((!Margin{1, 10}.is_closer_to_failing({1, 2})));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
