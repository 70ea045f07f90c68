#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(diagnosis_tests)

namespace {

// One block, whose value should be `reference`. `x` is cut by rows over tp.
Result run_block(const std::string& code, const std::string& reference,
                 const std::string& out = "{}", const Sets& sets = {}) {
  return run_spec(text(R"yaml(
    mesh: [dp: 2, tp: 4]
    inputs:
      x: normal([8, 4])
    model:
      - y:
          local:
            - value: {}
          out: {}
          reference: {}
      - later: y * 2
    place: {{x: {{tp: shard(0)}}}}
    )yaml",
                       code, out, reference),
                  sets);
}

Finding cause_of(const Result& result) {
  BOOST_TEST_REQUIRE(result.verdict.status == Status::fail, words_of(result));
  return result.verdict.findings.at(0);
}

Result plan_calls(const std::string& first, const std::string& second,
                  const std::string& mesh = "[dp: 2, tp: 4]") {
  return plan_spec(text(R"yaml(
    mesh: {}
    model:
      - y:
          local:
            - x: ones([4])
            - first: {}
            - second: {}
            - result: x
          reference: ones([4])
    )yaml",
                        mesh, first, second));
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_missing_reduction) {
  const Finding cause = cause_of(run_block("sum(x, 0)", "sum(x, 0)"));
  BOOST_TEST(cause.kind == FindingKind::replica);
  BOOST_TEST(cause.axis == "tp");
  BOOST_TEST(cause.location.line() == 6);
  BOOST_TEST(cause.consequences == 1);
  CHECK_CONTAINS(cause.message(), "Summed over tp, it equals the reference");
}

BOOST_AUTO_TEST_CASE(a_doubled_reduction) {
  const Finding cause =
      cause_of(run_block("all_reduce(sum(x, 0), tp)", "sum(x, 0)", "{tp: partial}"));
  BOOST_TEST(cause.factor.value_or(0) == 4);
  BOOST_TEST(cause.axis == "tp");
  CHECK_CONTAINS(cause.message(), "has the whole value already");
}

BOOST_AUTO_TEST_CASE(sum_for_mean_and_the_reverse) {
  const Finding summed = cause_of(run_block("all_reduce(mean(x, 0), tp)", "mean(x, 0)"));
  BOOST_TEST(summed.factor.value_or(0) == 4);
  CHECK_CONTAINS(summed.fix, "all_reduce(mean(x, 0), tp, op=avg)");
  const Finding averaged = cause_of(run_block("all_reduce(sum(x), tp, op=avg)", "sum(x)"));
  BOOST_TEST(averaged.factor.value_or(0) == 0.25);
  CHECK_CONTAINS(averaged.fix, "all_reduce(sum(x), tp, op=sum)");
}

BOOST_AUTO_TEST_CASE(the_wrong_axis) {
  CHECK_CONTAINS(cause_of(run_block("all_reduce(sum(x, 0), dp)", "sum(x, 0)")).fix,
                 "all_reduce(sum(x, 0), tp)");
}

BOOST_AUTO_TEST_CASE(chunks_in_the_wrong_order) {
  CHECK_CONTAINS(cause_of(run_block("shift(x, tp)", "x", "{tp: shard(0)}")).message(),
                 "chunks in another order");
  const Finding swapped = cause_of(
      run_block("split(all_gather(x, tp), [tp, dp])", "x", "{dp: shard(0), tp: shard(0)}"));
  CHECK_CONTAINS(swapped.message(), "cut by tp first");
  CHECK_CONTAINS(swapped.fix, "split(all_gather(x, tp), [dp, tp])");
}

BOOST_AUTO_TEST_CASE(one_rank_wrong) {
  const Finding cause = cause_of(run_block("x + (rank([dp, tp]) == 6)", "x", "{tp: shard(0)}"));
  BOOST_TEST(cause.ranks == std::vector<int>{6});
  CHECK_CONTAINS(cause.message(), "Only rank 6 is wrong");
}

BOOST_AUTO_TEST_CASE(a_value_that_is_not_finite_and_where_it_began) {
  const Finding on_mesh =
      cause_of(run_block("exp(1 + x / sum(x[:rank(tp)] ** 2)) * 0", "0 * x", "{tp: shard(0)}"));
  BOOST_TEST(on_mesh.kind == FindingKind::value);
  BOOST_TEST(on_mesh.ranks == std::vector<int>({0, 4}));
  CHECK_CONTAINS(on_mesh.message(), "It begins in `x / sum(x[:rank(tp)] ** 2)`");
  const Finding everywhere = cause_of(run_block("2 * log(x)", "2 * log(x)", "{tp: shard(0)}"));
  CHECK_CONTAINS(everywhere.message(), "on one device too");
  CHECK_CONTAINS(everywhere.message(), "It begins in `log(x)`");
}

BOOST_AUTO_TEST_CASE(pieces_that_do_not_fit_a_claim) {
  const Result result = run_block("x", "x");
  BOOST_TEST(cause_of(result).kind == FindingKind::value);
  BOOST_TEST(result.verdict.findings.size() == 1U);
  CHECK_CONTAINS(cause_of(result).message(), "Rank 0 has float64[2, 4]");
}

BOOST_AUTO_TEST_CASE(an_overflow_that_only_the_narrow_type_has) {
  const std::string code = "x * 30000 * 8 / 8 / 30000";
  CHECK_PASSES(run_block(code, "x", "{tp: shard(0)}", {"dtype=float32"}));
  CHECK_CONTAINS(cause_of(run_block(code, "x", "{tp: shard(0)}", {"dtype=float16"})).message(),
                 "only in float16");
}

BOOST_AUTO_TEST_CASE(a_small_bug_does_not_hide_under_a_narrow_type_or_a_small_tensor) {
  BOOST_TEST(to_string(cause_of(run_block("x * 1.0003", "x", "{tp: shard(0)}", {"dtype=bfloat16"}))
                           .tensor) == "y");
  BOOST_TEST(cause_of(run_block("x * 2e-30", "x * 1e-30", "{tp: shard(0)}")).factor.value_or(0) ==
             2);
}

BOOST_AUTO_TEST_CASE(a_gradient_that_never_comes) {
  const Finding cause = cause_of(run_spec(R"yaml(
    mesh: [tp: 2]
    params:
      w: normal([4])
    model:
      - y:
          local:
            - whole: all_gather(w, tp, backward=none)
      - loss: sum(y * y)
    place: {w: {tp: shard(0)}}
    train: {}
    )yaml"));
  BOOST_TEST(cause.factor.value_or(1) == 0);
  CHECK_CONTAINS(cause.fix, "all_gather(w, tp, backward=split)");
}

BOOST_AUTO_TEST_CASE(rounding_that_adam_magnifies_is_no_fault) {
  for (int seed = 0; seed < 5; ++seed) {
    CHECK_PASSES(run_spec(R"yaml(
      mesh: [dp: 4]
      inputs:
        x: normal([16, 5])
      params:
        bias: zeros([5])
        gain: ones([5])
      model:
        - normed: batch_norm(x + bias, gain, none)
        - loss: sum(sin(normed + 1)) * 1000
      place: {x: {dp: shard(0)}}
      train: {optimizer: adam(lr=0.1), steps: 10}
      )yaml",
                          {text("seed={}", seed), "dtype=float32"}));
  }
}

BOOST_AUTO_TEST_CASE(each_term_of_a_mismatch_blames_the_minority) {
  const std::vector<std::pair<std::string, std::string>> odd_calls{
      {"broadcast(x, tp)", "kind"},
      {"all_reduce(x[1:], tp)", "count"},
      {"all_reduce(cast(x, float32), tp)", "type"},
      {"all_reduce(x, tp, op=max)", "op"}};
  for (const auto& [call, term] : odd_calls) {
    const Finding cause =
        cause_of(plan_calls(call + " if rank(tp) == 2 else all_reduce(x, tp)", "x"));
    BOOST_TEST(cause.kind == FindingKind::mismatch);
    BOOST_TEST(cause.ranks == std::vector<int>{2});
    CHECK_CONTAINS(cause.message(), "over tp disagree in " + term);
  }
  CHECK_CONTAINS(cause_of(plan_calls("broadcast(x, tp, root=rank(tp))", "x")).message(),
                 "disagree in root");
}

BOOST_AUTO_TEST_CASE(a_mismatch_comes_before_the_shape_error_that_it_causes) {
  BOOST_TEST(cause_of(plan_calls("all_gather(x[rank(tp):], tp)", "first + ones([16])")).kind ==
             FindingKind::mismatch);
  BOOST_TEST(plan_calls("all_gather(x, tp)", "first + ones([15])").verdict.status == Status::error);
}

BOOST_AUTO_TEST_CASE(a_hang_on_4096_ranks_stays_short) {
  const Result skipped =
      plan_calls("all_reduce(x, dp) if rank([dp, tp]) != 1234 else x", "x", "[dp: 512, tp: 8]");
  BOOST_TEST(cause_of(skipped).kind == FindingKind::hang);
  BOOST_TEST(cause_of(skipped).ranks == std::vector<int>{1234});
  BOOST_TEST(words_of(skipped).size() < 1000U);
  const Result ring = plan_calls("send(x, dp, (rank(dp) + 1) % 4096)",
                                 "recv([4], dp, (rank(dp) - 1) % 4096)", "[dp: 4096]");
  BOOST_TEST(cause_of(ring).ranks.size() == 4096U);
  CHECK_CONTAINS(words_of(ring), "ranks 0-4095 wait in send");
  BOOST_TEST(words_of(ring).size() < 1000U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
