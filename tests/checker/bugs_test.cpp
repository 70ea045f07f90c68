#include <boost/test/unit_test.hpp>
#include <cstdlib>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(bugs_tests)

namespace {

Finding cause_of(const std::string& bug) {
  return run_file("specs/bugs/" + bug + "/bug.yaml").back().verdict.findings.at(0);
}

}  // namespace

BOOST_AUTO_TEST_CASE(every_bug_is_named_and_every_fix_passes_for_each_seed_and_type) {
  const char* asked = std::getenv("SHARDCHECK_BUG_SEEDS");
  const std::vector<std::string> files = spec_files("specs/bugs");
  BOOST_TEST(files.size() >= 120U);
  for (const std::string& file : files) {
    for (int seed = 0; seed < (asked ? std::stoi(asked) : 12); ++seed) {
      for (const char* type : {"dtype=float64", "dtype=float32", "dtype=bfloat16"}) {
        for (const Result& result : run_file(file, {text("seed={}", seed), type})) {
          BOOST_TEST(result.verdict.status == Status::pass, words_of(result));
          BOOST_TEST(result.verdict.failed_as_expected == file.ends_with("bug.yaml"));
          if (!result.verdict.findings.empty())
            BOOST_TEST(
                (result.verdict.findings[0].location && !result.verdict.findings[0].fix.empty()),
                words_of(result));
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_fix_of_one_argument_is_tried_and_quoted) {
  CHECK_CONTAINS(cause_of("row-parallel-output-grad-reduced-again").fix,
                 "all_reduce(wide @ w2, tp, backward=identity)");
  CHECK_CONTAINS(cause_of("gather-backward-sums-identical-grads").fix,
                 "all_gather(h, tp, dim=1, backward=split)");
  CHECK_CONTAINS(cause_of("loss-summed-over-whole-mesh").fix, "all_reduce(own, dp)");
  CHECK_CONTAINS(cause_of("norm-not-summed-over-stages").fix, "all_reduce(squares, [dp, pp])");
  CHECK_CONTAINS(cause_of("microbatch-loss-divided-twice").fix, "accumulate: sum");
  CHECK_CONTAINS(cause_of("batch-norm-statistics-per-rank").fix, "sync_batch_norm: true");
}

BOOST_AUTO_TEST_CASE(a_missing_call_is_tried_after_each_step) {
  CHECK_CONTAINS(cause_of("rms-norm-over-local-features-only").fix, "`power`");
  CHECK_CONTAINS(cause_of("rms-norm-over-local-features-only").fix,
                 "all_reduce(..., tp, op=avg, backward=all_reduce)");
  CHECK_CONTAINS(cause_of("latent-attention-shared-key-grad-not-reduced").fix,
                 "identity(..., tp, backward=all_reduce)");
  CHECK_CONTAINS(cause_of("sequence-parallel-norm-grad-not-summed").message(),
                 "Summed over tp, it equals the reference");
}

BOOST_AUTO_TEST_CASE(no_change_is_suggested_that_does_not_pass) {
  BOOST_TEST(cause_of("fused-qkv-cut-in-thirds-per-rank").fix.find("passes") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(the_step_inside_the_block_is_named) {
  CHECK_CONTAINS(cause_of("fused-qkv-cut-in-thirds-per-rank").message(), "`y.qkv`");
  CHECK_CONTAINS(cause_of("rope-positions-restart-on-each-rank").message(), "`y.places`");
  CHECK_CONTAINS(cause_of("per-rank-mean-of-unequal-token-counts").message(), "`loss.own`");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
