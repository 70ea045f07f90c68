#include <boost/test/unit_test.hpp>

#include "tests/traces/jobs.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(dumps_against_a_plan)

namespace {

// A rank reduces its 3 by 5 of y over tp, and its 4 by 5 of the gradient of w over dp.
constexpr const char* plan = R"yaml(
    mesh: [dp: 2, tp: 2]
    dtype: float32
    inputs:
      x: normal([6, 8])
    params:
      w: normal([8, 5])
    model:
      - y: x @ w
      - loss: sum(y * y)
    place: {x: {dp: shard(0), tp: shard(1)}, w: {tp: shard(0)}, y: {tp: replicate}}
    train: {}
  )yaml";

EntriesOfRank planned_steps(int64_t gradient_count) {
  EntriesOfRank job;
  for (int rank = 0; rank < 4; ++rank) {
    job[rank].push_back({.group = dp_of(rank),
                         .sequence = 1,
                         .name = "nccl:broadcast",
                         .state = "completed",
                         .input = 20});
    for (int step = 1; step <= 2; ++step) {
      job[rank].push_back({.group = tp_of(rank),
                           .sequence = step,
                           .name = "nccl:all_reduce",
                           .state = "completed",
                           .input = 3 * 5});
      job[rank].push_back({.group = dp_of(rank),
                           .sequence = step + 1,
                           .name = "nccl:all_reduce",
                           .state = "completed",
                           .input = gradient_count});
    }
  }
  return job;
}

}  // namespace

BOOST_AUTO_TEST_CASE(steps_of_the_plan_after_start_up_pass) {
  CHECK_VERDICT(trace_dumps(planned_steps(4 * 5), two_by_two(), plan), "pass");
}

BOOST_AUTO_TEST_CASE(calls_that_agree_with_each_other_but_not_with_the_plan_fail) {
  CHECK_VERDICT(trace_dumps(planned_steps(40)), "pass");
  const Result result = trace_dumps(planned_steps(40), two_by_two(), plan);
  CHECK_VERDICT(result, "sequence 0 2");
  BOOST_TEST(result.verdict.findings.at(0).axis == "dp");
  BOOST_TEST(to_string(result.verdict.findings.at(0).tensor) == "grad(w)");
}

BOOST_AUTO_TEST_CASE(a_missing_call_an_extra_group_and_another_size_of_job_fail) {
  EntriesOfRank lacking = planned_steps(20);
  for (auto& [rank, entries] : lacking)
    std::erase_if(entries, [](auto& e) { return e.input == 15; });
  CHECK_VERDICT(trace_dumps(lacking, two_by_two(), plan), "sequence 0 1 2 3");
  EntriesOfRank extra = planned_steps(20);
  for (auto& [rank, entries] : extra) entries.push_back({"0", 1});
  CHECK_VERDICT(trace_dumps(extra, two_by_two(), plan), "sequence 0 1 2 3");
  CHECK_VERDICT(trace_dumps({{0, {{"0", 1}}}, {1, {{"0", 1}}}}, pair, plan), "sequence");
}

BOOST_AUTO_TEST_CASE(a_channel_that_has_wrapped_at_one_end_is_held_to_the_plan) {
  EntriesOfRank job;
  for (int i = 1; i <= 4; ++i) {
    job[0].push_back(transfer("send 0->1", "completed", i, 4));
    job[1].push_back(transfer("recv 1<-0", "completed", i, 4));
  }
  const auto against = [&](int count) {
    return trace_files(
        {{"rank_0", dump_json(0, job[0], pair)}, {"rank_1", dump_json(1, job[1], pair, 1)}},
        text(R"yaml(
    mesh: [pp: 2]
    dtype: float32
    inputs: {{x: "normal([{}])"}}
    model: [h: relu(x), y: relu(h)]
    pipeline: {{axis: pp, split: [y]}}
  )yaml",
             count));
  };
  CHECK_VERDICT(against(4), "pass");
  CHECK_VERDICT(against(5), "sequence 0");
}

BOOST_AUTO_TEST_SUITE_END()
