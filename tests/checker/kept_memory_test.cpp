// What the backward pass keeps, and the keys that change it.
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(kept_memory_tests)

namespace {

constexpr double mebibyte = 1 << 20;

// Each activation has 8 MiB.
const std::string two_steps_a_layer = R"yaml(
vars: {rows: 1024}
inputs: {x: "normal([rows, 1024])"}
modules:
  block: {args: [h], params: {w: "normal([1024])"}, steps: [a: tanh(h * w), b: tanh(a * w)]}
model:
  - layers: repeat(block, 8, x)
  - loss: sum(layers)
train: {}
)yaml";

// `whole` has 64 MiB, and each rank's piece of it 8 MiB.
const std::string sequence_parallel = R"yaml(
vars: {rows: 8192}
mesh: [tp: 8]
inputs: {x: "normal([rows, 1024])"}
params: {gain: "ones([1024])", u: "normal([1024, 8])", v: "normal([1024, 8])"}
model:
  - whole: x * gain
  - loss: sum(whole @ u) + sum(whole @ v)
place: {x: [tp, null], whole: [null, null], u: [null, tp], v: [null, tp]}
train: {}
)yaml";

// A stage has one weight of 128 MiB.
const std::string sharded_stages = R"yaml(
vars: {hidden: 4096}
mesh: [dp: 2, pp: 8]
inputs: {x: "normal([16, hidden])"}
modules:
  block: {args: [h], params: {w: "normal([hidden, hidden], std=0.3)"}, steps: [out: tanh(h @ w.T)]}
model:
  - layers: repeat(block, 8, x)
  - loss: mean(layers)
place: {x: [dp, null]}
pipeline: {axis: pp, split: layers}
sharding: {axis: dp, level: 3}
train: {microbatches: 8, optimizer: sgd(lr=0.1), steps: 2}
)yaml";

double kept_mebibytes(const std::string& yaml, const Sets& sets) {
  const Result result = plan_spec(yaml, sets);
  CHECK_PASSES(result);
  return std::round(program_of(result, 0).memory.kept_for_backward / mebibyte);
}

TensorGroup group_at_peak(const Memory& memory, const std::string& name) {
  const auto group = std::ranges::find(memory.largest, name, &TensorGroup::name);
  return group == memory.largest.end() ? TensorGroup{} : *group;
}

}  // namespace

BOOST_AUTO_TEST_CASE(recomputed_steps_keep_only_each_layers_input) {
  BOOST_TEST(kept_mebibytes(two_steps_a_layer, {}) == 8 * 17);
  BOOST_TEST(kept_mebibytes(two_steps_a_layer, {"train.recompute=[layers.*]"}) == 8 * 8);
  BOOST_TEST(kept_mebibytes(two_steps_a_layer, {"train.recompute=[layers.*.a, layers.*.b]"}) ==
             8 * 8);
  BOOST_TEST(kept_mebibytes(two_steps_a_layer, {"train.recompute=[layers.*.a]"}) == 8 * 9);
}

BOOST_AUTO_TEST_CASE(a_kept_step_is_stored_and_does_not_run_again) {
  const Sets sets{"train.recompute=[layers.*]", "train.keep=[layers.*.a]"};
  BOOST_TEST(kept_mebibytes(two_steps_a_layer, sets) == 8 * 16);
  CHECK_PASSES(run_spec(two_steps_a_layer, {sets[0], sets[1], "vars.rows=2",
                                            "expect.counts={tanh for layers.*.a in backward: 0, "
                                            "tanh for layers.*.b in backward: 8}"}));
}

BOOST_AUTO_TEST_CASE(a_step_that_is_gathered_again_keeps_its_piece) {
  BOOST_TEST(kept_mebibytes(sequence_parallel, {}) == 8 + 64);
  BOOST_TEST(kept_mebibytes(sequence_parallel, {"train.gather_again=[whole]"}) == 8 + 8);
  BOOST_TEST(kept_mebibytes(sequence_parallel, {"train.recompute=[whole]"}) == 8);
  // With no `place`, the first product gathers it.
  const std::string by_rule = "place={x: [tp, null], u: [null, tp], v: [null, tp]}";
  BOOST_TEST(kept_mebibytes(sequence_parallel, {by_rule, "train.gather_again=[whole]"}) == 8 + 8);
  for (const Sets& keys :
       std::vector<Sets>{{"train.gather_again=[whole]"},
                         {"train.recompute=[whole]"},
                         {"train.gather_again=[whole]", by_rule},
                         {"train={recompute: [whole], keep: [whole], gather_again: [whole]}"}}) {
    Sets sets{"vars.rows=8", "expect.counts={all_gather in forward: 1, all_gather in backward: 1}"};
    sets.insert(sets.end(), keys.begin(), keys.end());
    CHECK_PASSES(run_spec(sequence_parallel, sets));
  }
}

BOOST_AUTO_TEST_CASE(microbatches_share_one_gathered_copy_which_counts_as_params) {
  for (const char* keep : {"true", "step"}) {
    const Result result = plan_spec(sharded_stages, {text("sharding.keep_gathered={}", keep)});
    const Memory& memory = program_of(result, 1).memory;
    BOOST_TEST(memory.params == (64 + 128) * mebibyte);
    BOOST_TEST(memory.at_peak.params <= (64 + 128) * mebibyte);
    BOOST_TEST(memory.at_peak.activations < 64 * mebibyte + mebibyte);
    CHECK_PASSES(
        run_spec(sharded_stages, {text("sharding.keep_gathered={}", keep), "vars.hidden=4"}));
  }
  CHECK_PASSES(plan_spec(sharded_stages, {"sharding.keep_gathered=step",
                                          "expect.counts={all_gather: 1, reduce_scatter: 1}"}));
}

BOOST_AUTO_TEST_CASE(a_fused_loss_holds_the_logits_and_their_gradient) {
  const std::string loss = R"yaml(
    dtype: bfloat16
    inputs: {labels: "randint([4096], 0, 131072)"}
    params: {logits: "normal([4096, 131072])"}
    model: [loss: "cross_entropy(logits, labels)"]
    train: {}
  )yaml";
  const Result eager = plan_spec(loss);
  const Result fused = plan_spec(loss, {"train.fused=[loss]"});
  BOOST_TEST(std::round(program_of(fused, 0).memory.peak / mebibyte) == 2 * 1024);
  BOOST_TEST(ops_of(fused) == ops_of(eager));
  const Memory& memory = program_of(eager, 0).memory;
  const MemoryParts& parts = memory.at_peak;
  BOOST_TEST(parts.params + parts.grads + parts.optimizer + parts.activations == memory.peak);
  BOOST_TEST(memory.largest.at(0).name == "loss in backward");
}

BOOST_AUTO_TEST_CASE(the_peak_names_its_tensors_with_their_layers_and_microbatches) {
  const Result result = plan_spec(
      two_steps_a_layer, {"mesh=[pp: 2]", "pipeline={axis: pp, split: layers, schedule: gpipe}",
                          "vars.rows=3072", "train.microbatches=3"});
  const TensorGroup group = group_at_peak(program_of(result, 0).memory, "layers.*.a");
  BOOST_TEST(group.count == 4 * 3);
  BOOST_TEST(group.bytes == 4 * 3 * 8 * mebibyte);
}

BOOST_AUTO_TEST_CASE(documents_and_lse_store_nothing_of_the_sequence_squared) {
  const Result result = plan_spec(R"yaml(
    dtype: bfloat16
    inputs: {doc: "cumsum(cast(uniform([131072]) < 0.001, int64), 0)"}
    params: {q: "normal([1, 1, 131072, 128])"}
    model:
      - both: attention(q, q, q, causal=true, documents=doc, lse=true)
      - loss: mean(both[0]) + mean(both[1])
    train: {}
  )yaml");
  BOOST_TEST(program_of(result, 0).memory.peak < 8 * 32 * mebibyte);
}

// The peaks of the same Llamas in torch 2.13, with SDPA, and with FSDP2 where there are 8 ranks.
BOOST_AUTO_TEST_CASE(the_peak_is_within_a_tenth_of_pytorchs) {
  const Sets small{"vars.seq=2048",   "vars.vocab=32000", "vars.n_layers=8", "vars.heads=16",
                   "vars.kv_heads=4", "vars.head_dim=64", "vars.ffn=3584",   "vars.batch=32"};
  const Sets large{"vars.batch=16"};
  const std::string fused = "train.fused=[layers.*.*_in, normed, layers.*.gated, loss]";
  const std::string none = "train.recompute=";
  const std::string full = "train.keep=";
  for (auto [sets, keys, measured] :
       std::vector<std::tuple<Sets, Sets, double>>{{small, {none}, 6768420660},
                                                   {small, {full}, 3609585460},
                                                   {small, {none, fused}, 3630262064},
                                                   {small, {full, fused}, 1478584112},
                                                   {large, {none, fused}, 93803011216},
                                                   {large, {full, fused}, 25016425616},
                                                   {large, {}, 71155915924}}) {
    sets.insert(sets.end(), keys.begin(), keys.end());
    const Result result = plan_file("specs/published/torchtitan-8b.yaml", sets).at(0);
    BOOST_TEST(std::fabs(program_of(result, 0).memory.peak / measured - 1) <= 0.1, join(sets, " "));
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
