#include "checker/commands/search.hpp"

#include <boost/test/unit_test.hpp>

#include "sim/simulator.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(search_tests)

namespace {

const std::string searched = "specs/starters/pipeline.yaml";

// Its state alone takes 8 GiB, and its nodes have two ranks.
const Sets wide{"vars.hidden=4096",
                "vars.depth=4",
                "vars.batch=16384",
                "dtype=float32",
                "hardware=h100",
                "hardware.memory=6GiB",
                "hardware.links=[{ranks: 2, bandwidth: 100GB}, {bandwidth: 10GB}]"};

Sets plus(Sets sets, const Sets& more) {
  sets.insert(sets.end(), more.begin(), more.end());
  return sets;
}

std::vector<Result> search(const Sets& sets, int ranks) {
  Settings pinned;
  for (const std::string& assignment : sets) pinned.push_back(parse_setting(assignment));
  EigenSimulator simulator;
  return search_plans(load_document(source_path(searched)), searched, pinned,
                      {.simulator = simulator, .ranks = ranks, .shown = 3});
}

double seconds_of(const Result& result) { return result.plan.estimate.value().step_seconds; }

}  // namespace

BOOST_AUTO_TEST_CASE(no_plan_of_a_full_sweep_is_faster_than_the_first) {
  const std::vector<Result> found = search(wide, 4);
  BOOST_TEST_REQUIRE(found.size() == 3);
  BOOST_TEST(std::ranges::is_sorted(found, {}, seconds_of));
  double fastest = HUGE_VAL;
  int too_large = 0;
  for (const char* mesh : {"dp: 4, pp: 1, tp: 1", "dp: 1, pp: 4, tp: 1", "dp: 1, pp: 1, tp: 4",
                           "dp: 2, pp: 2, tp: 1", "dp: 2, pp: 1, tp: 2", "dp: 1, pp: 2, tp: 2"}) {
    const Sets swept{text("mesh=[{}]", mesh),
                     "sweep={train.microbatches: [1, 2, 4, 16, 64], sharding.level: [1, 3], "
                     "train.recompute: [[], [layers.*]]}"};
    for (const Result& plan : plan_file(searched, plus(wide, swept))) {
      if (plan.plan.estimate.value().fits()) fastest = std::min(fastest, seconds_of(plan));
      too_large += plan.plan.estimate->fits() ? 0 : 1;
    }
  }
  BOOST_TEST(too_large > 0);
  BOOST_TEST(seconds_of(found[0]) <= 1.02 * fastest);
}

BOOST_AUTO_TEST_CASE(each_plan_fits_and_its_settings_give_it_again) {
  const Sets pinned = plus(wide, {"mesh.tp=2", "sharding.level=2", "expect.counts={gelu: 1}"});
  for (const Result& plan : search(pinned, 8)) {
    CHECK_PASSES(plan);
    BOOST_TEST(plan.plan.estimate->fits());
    BOOST_TEST(plan.mesh.rank_count() == 8);
    Sets sets;
    for (const auto& [key, value] : plan.settings) sets.push_back(text("{}={}", key, value));
    const Spec again = spec_in(searched, sets);
    BOOST_TEST(again.mesh.size(2) == 2);
    BOOST_TEST(again.sharding.general.level == 2);
    BOOST_TEST(seconds_of(plan_file(searched, sets).at(0)) == seconds_of(plan));
  }
}

BOOST_AUTO_TEST_CASE(a_model_that_cannot_be_shortened_is_searched_whole) {
  for (const char* change : {"train.frozen=[layers.3.up]", "pipeline.split=[layers.1]"}) {
    const std::vector<Result> found =
        search(plus(wide, {"mesh=[dp: 1, pp: 2, tp: 1]", "vars.batch=64", change}), 8);
    CHECK_PASSES(found.at(0));
    BOOST_TEST(found[0].mesh.rank_count() == 8);
  }
}

BOOST_AUTO_TEST_CASE(if_nothing_fits_that_is_a_finding) {
  const std::vector<Result> found = search(wide, 2);
  BOOST_TEST_REQUIRE(found.size() == 1);
  BOOST_TEST(found[0].verdict.status == Status::fail);
  CHECK_CONTAINS(words_of(found[0]), "no plan was found that fits on 2 ranks");
}

BOOST_AUTO_TEST_CASE(a_plan_that_hangs_is_never_offered) {
  const Sets waits{"vars.batch=64",
                   "replace={loss: {local: [got: \"barrier(tp) if size(tp) > 1 and rank(tp) == 0 "
                   "else 0\", all: sum(layers)], in: {layers: [null, null]}}}"};
  const std::vector<Result> found = search(plus(wide, waits), 8);
  CHECK_PASSES(found.at(0));
  for (const Result& plan : found) BOOST_TEST(plan.mesh.size(2) == 1);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
