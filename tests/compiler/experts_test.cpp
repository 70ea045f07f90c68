#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(experts_tests)

namespace {

const std::string layer = R"yaml(
  vars: {tokens: 32, hidden: 8, experts: 4, used: experts}
  mesh: [dp: 2, ep: 4]
  inputs:
    x: normal([tokens, hidden])
    ids: randint([tokens, 2], 0, used)
  params:
    w: normal([experts, hidden, hidden])
    gain: normal([hidden])
  model:
    - own: dispatch(x * gain, ids, experts)
    - sent: own * 1
    - done: grouped_linear(sent, w) / sent * gain
    - loss: mean(tanh(combine(done)))
  place: {x: [[dp, ep], null], ids: [[dp, ep], null], w: {ep: shard(0)}, sent: {ep: grouped}}
  train: {optimizer: sgd(lr=0.01), steps: 2}
)yaml";

const std::string by_hand = R"yaml(
  vars: {room: 8, exchanges: true}
  mesh: [ep: 2]
  inputs:
    counts: tensor([1, 2, 4, 0])
  params:
    x: tensor([1.0, 2, 3, 4, 5, 6, 7, 8])
  model:
    - y:
        local:
          - theirs: all_to_all(counts, ep, 0, 0) if exchanges else counts
          - got: all_to_all(x, ep, 0, 0, send_sizes=counts, recv_sizes=theirs, at_most=room)
        out: {ep: shard(0)}
        reference: cat([x[:1], x[4:], zeros([room - 5]), x[1:3], zeros([room - 2])])
    - loss: sum(y * y)
  place: {x: {ep: shard(0)}, counts: {ep: shard(0)}}
  train: {}
)yaml";

int64_t bytes_of_rows(const Result& result) {
  int64_t most = 0;
  for (const ListedOp& op : program_of(result, 0).ops) {
    if (op.call == Collective::all_to_all && result.plan.origins[op.origin].serves == "sent" &&
        result.plan.origins[op.origin].phase == Phase::forward)
      most = std::max(most, op.bytes);
  }
  return most;
}

}  // namespace

// `done` divides by `sent`, so its padding is NaN, which no gradient may read.
BOOST_AUTO_TEST_CASE(experts_and_ranks_may_have_no_token_and_sizes_need_not_divide) {
  for (const Sets& sets : {Sets{},
                           {"vars.used=1"},
                           {"vars.experts=7", "vars.tokens=11"},
                           {"vars.experts=2", "vars.tokens=3"},
                           {"place.ids=[dp, null]", "place.x=[dp, null]"},
                           {"train.microbatches=2"}})
    CHECK_PASSES(run_spec(layer, sets));
}

BOOST_AUTO_TEST_CASE(rows_go_to_their_experts_and_back_and_are_never_gathered) {
  const Result result = run_spec(layer);
  BOOST_TEST(calls_of(result) ==
             "all_to_all(ep) all_to_all(ep) all_to_all(ep) all_to_all(ep) all_to_all(ep) "
             "all_reduce(dp) all_reduce(dp+ep)");
  BOOST_TEST(placement_of(result, "sent") == "{dp: shard(0), ep: grouped}");
  CHECK_PASSES(plan_spec(layer, {"expect.placements={done: {ep: grouped}}"}));
  BOOST_TEST(plan_spec(layer, {"expect.placements={own: {ep: grouped}}"}).verdict.status ==
             Status::fail);
}

BOOST_AUTO_TEST_CASE(a_plan_counts_the_imbalance_and_says_what_it_could_not_match) {
  constexpr int64_t balanced =
      int64_t{32} / 8 * 2 * 8 * 8;  // A rank's tokens, their rows, and a row's bytes.
  BOOST_TEST(bytes_of_rows(plan_spec(layer)) == balanced);
  BOOST_TEST(bytes_of_rows(run_spec(layer)) == balanced);
  const Result heavier = plan_spec(layer, {"runtime.imbalance=1.5"});
  BOOST_TEST(bytes_of_rows(heavier) == balanced * 3 / 2);
  BOOST_TEST(program_of(heavier, 0).memory.peak > program_of(plan_spec(layer), 0).memory.peak);
  CHECK_CONTAINS(join(heavier.verdict.notes, ""), "could not match the sizes");
  BOOST_TEST(run_spec(layer).verdict.notes.empty());
  BOOST_TEST(bytes_of_rows(plan_spec(layer, {"replace={sent: \"cast(own, float8_e5m2)\"}"})) ==
             balanced / 8);
}

BOOST_AUTO_TEST_CASE(a_block_sends_the_sizes_that_its_data_gives) {
  CHECK_PASSES(run_spec(by_hand));
  const std::vector<double> gradient{2, 4, 6, 0, 10, 12, 14, 16};
  BOOST_TEST(values_in(saved_tensors(by_hand, {}, true), "0/grad(x)") == gradient,
             boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(sizes_that_differ_are_a_mismatch_that_only_a_run_finds) {
  const Result result = run_spec(by_hand, {"vars.exchanges=false"});
  BOOST_TEST(result.verdict.findings.at(0).kind == FindingKind::mismatch);
  CHECK_CONTAINS(result.verdict.findings[0].message(),
                 "Rank 0 sends 2 elements to rank 1, which expects 4.");
  CHECK_CONTAINS(join(plan_spec(by_hand, {"vars.exchanges=false"}).verdict.notes, ""), "y.got");
}

BOOST_AUTO_TEST_CASE(bad_routing_is_refused_with_its_cause) {
  for (const auto& [yaml, set, cause] :
       {std::tuple(layer, "vars.used=5", "out of range"),
        {layer, "place.x={ep: grouped}", "`grouped` is only for a step"},
        {layer, "replace={sent: x}", "do not come from `dispatch`"},
        {layer, "replace={own: \"dispatch(x, ids, 5)\"}", "dispatched to 5 experts"},
        {layer, "runtime.imbalance=0.5", "at least 1"},
        {by_hand, "inputs.counts=tensor([1, 4, 4, 0])", "more than the rows that there are"},
        {by_hand, "inputs.counts=tensor([1, -1, 4, 0])", "no size may be negative"}}) {
    const Result result = run_spec(yaml, {set});
    BOOST_TEST(result.verdict.status == Status::error, set);
    BOOST_TEST(bool(result.verdict.error.value().location), set);
    CHECK_CONTAINS(result.verdict.error->what(), cause);
  }
}

BOOST_AUTO_TEST_CASE(the_true_models_have_their_published_sizes) {
  // The counts of transformers, and DeepSeek-V3's 58 biases of 256.
  const Result deepseek =
      plan_file("specs/experts/deepseek-v3-671b.yaml", {"vars.batch=256", "train.microbatches=2"})
          .at(0);
  BOOST_TEST(deepseek.plan.parameters == 671'026'404'352 + int64_t{58} * 256);
  int64_t largest = 0;
  for (const ListedOp& op : program_of(deepseek, 1024).ops)
    largest = std::max(largest, op.call == Collective::all_to_all ? op.bytes : 0);
  BOOST_TEST(largest == int64_t{4096} * 8 * 7168 * 2);
  BOOST_TEST(
      plan_file("specs/experts/qwen3-235b.yaml", {"train.microbatches=1"}).at(0).plan.parameters ==
      235'093'634'560);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
