// A bound that could hide a bug is no bound: what `run` makes of masks, thresholds and chaos.
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "core/tensor/elements.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
namespace {

// Logits that are summed over tp once too often unless `fixed`, under a mask.
Result run_masked(const std::string& masking, const Sets& sets) {
  return run_spec(text(R"yaml(
    vars: {{fixed: false}}
    mesh: [tp: 2]
    inputs: {{x: 'normal([6, 4])'}}
    params: {{w: 'normal([4, 4])'}}
    model:
      - logits:
          local:
            - all: x @ w if fixed else all_reduce(x @ w, tp)
            - masked: {}
    )yaml",
                       masking),
                  sets);
}

// The gradient of `h` is doubled unless `fixed`.
Result run_doubled(const std::string& hidden, const Sets& sets) {
  return run_spec(text(R"yaml(
    vars: {{fixed: false}}
    mesh: [tp: 2]
    inputs: {{x: 'normal([6, 4])'}}
    params: {{w: 'normal([4, 4])'}}
    model:
      - h: {}
      - y:
          in: {{h: {{tp: replicate}}}}
          local:
            - same: h if fixed else identity(h, tp, backward=all_reduce)
      - loss: mean(y ** 2)
    train: {{}}
    )yaml",
                       hidden),
                  sets);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(bounds_tests)

BOOST_AUTO_TEST_CASE(a_mask_hides_no_other_element) {
  for (const char* masking :
       {"where(arange(4) < 3, all, -1e30)", "where(arange(4) < 1, all, -1e20)",
        "all + where(arange(4) < 3, 0.0, -1e15)",
        "where(arange(4) < 2, all, where(arange(4) < 3, -1e14, -1e30))"}) {
    BOOST_TEST_CONTEXT(masking) {
      const Result result = run_masked(masking, {});
      BOOST_TEST_REQUIRE(result.verdict.status == Status::fail, words_of(result));
      BOOST_TEST(result.verdict.findings[0].factor.value_or(0) == 2);
      CHECK_PASSES(run_masked(masking, {"vars.fixed=true"}));
      CHECK_PASSES(run_masked(masking, {"vars.fixed=true", "dtype=float32"}));
    }
  }
}

BOOST_AUTO_TEST_CASE(equal_infinities_are_equal_unless_arithmetic_has_made_them) {
  const ScratchFolder folder;
  write_safetensors(folder.path("m"),
                    {{{"m", tensor_of<double>({DType::float64, {4}}, {0, 0, 0, -HUGE_VAL})}}});
  const std::string mask = text(R"(inputs.mask=load("{}", name="m"))", folder.path("m"));
  CHECK_PASSES(run_masked("all + mask", {mask, "vars.fixed=true"}));
  CHECK_CONTAINS(words_of(run_masked("all + mask", {mask})), "logits is 2 times");
  CHECK_CONTAINS(words_of(run_masked("all / (arange(4) * 1.0)", {"vars.fixed=true"})),
                 "not finite, on one device too");
}

BOOST_AUTO_TEST_CASE(a_threshold_lets_no_doubled_gradient_pass) {
  const std::string hidden = "x @ w * where(detach(amax(w)) / 7 * 7 >= detach(amax(w)), 1.0, 3.0)";
  int doubts = 0;
  for (int seed = 0; seed < 6; ++seed) {
    const Result result = run_doubled(hidden, {text("seed={}", seed)});
    BOOST_TEST(result.verdict.status != Status::pass);
    if (result.verdict.status == Status::inconclusive) {
      ++doubts;
      CHECK_CONTAINS(words_of(result), "threshold");
    }
    CHECK_PASSES(run_doubled(hidden, {text("seed={}", seed), "vars.fixed=true"}));
  }
  BOOST_TEST(doubts > 0);
}

BOOST_AUTO_TEST_CASE(chaos_lets_no_doubled_gradient_pass) {
  std::string hidden = "x @ w";
  for (int layer = 0; layer < 12; ++layer) hidden = text("sin(100 * ({}))", hidden);
  BOOST_TEST(run_doubled(hidden, {}).verdict.status != Status::pass);
}

BOOST_AUTO_TEST_CASE(an_element_that_adam_throws_far_in_float16_is_no_fault) {
  CHECK_PASSES(run_spec(R"yaml(
    dtype: float16
    seed: 14
    mesh: [dp: 4]
    inputs: {x: 'normal([16, 32])'}
    params: {w: 'normal([32, 64], std=0.1)'}
    model:
      - loss: mean(tanh(x @ w) ** 2)
    place: {x: {dp: shard(0)}}
    train: {optimizer: adam(lr=0.01), steps: 2}
    )yaml"));
}

// At 16 MiB a tensor, the float32 mesh is first held against the float64 reference.
BOOST_AUTO_TEST_CASE(a_large_float32_spec_is_judged_as_a_small_one_is) {
  const auto run = [](int rows, const std::string& whole, const std::string& on_ranks) {
    return run_spec(text(R"yaml(
      dtype: float32
      mesh: [dp: 2]
      inputs: {{x: 'normal([{}, 1024])'}}
      model:
        - y:
            in: {{x: {{dp: shard(0)}}}}
            out: {{dp: shard(0)}}
            local:
              - z: {}
            reference: {}
      )yaml",
                         rows, on_ranks, whole));
  };
  const std::string overflows = "log(exp(x + 100)) - 100";
  const std::string loses_all = "(x + 40000) - 40000";
  for (const int rows : {4, 4096}) {
    BOOST_TEST_CONTEXT(rows << " rows") {
      BOOST_TEST(run(rows, "x * 3", "x + x + x").verdict.status == Status::pass);
      // Both sides are far from float64's, and in the same way.
      BOOST_TEST(run(rows, loses_all, loses_all).verdict.status == Status::pass);
      for (const std::string& wrong : {overflows, loses_all}) {
        const Result result = run(rows, "x + 0", wrong);
        BOOST_TEST_REQUIRE(result.verdict.status == Status::fail, words_of(result));
        BOOST_TEST(words_of(result).find("this shows only in float32") != std::string::npos);
      }
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
