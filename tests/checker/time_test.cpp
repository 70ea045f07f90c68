// The estimate of a step's time, on devices so simple that it can be worked out by hand.
#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(time_tests)

namespace {

const auto nearly = boost::test_tools::tolerance(1e-6);

// Each product takes 2e9 operations, and so one second. A tensor has 4e6 bytes. Nothing else costs.
const std::string stack = R"yaml(
vars: {batch: 1000, depth: 4}
dtype: float32
inputs: {x: "normal([batch, 1000])"}
modules:
  layer: {args: [h], params: {w: "normal([1000, 1000])"}, steps: [out: h @ w]}
params: {gain: "ones([1000])"}
model:
  - layers: repeat(layer, depth, x * gain)
  - loss: sum(layers)
sharding: {axis: [], params: {gain: {level: 0}}}
train: {}
hardware:
  memory: 1GB
  flops: 2e9
  efficiency: 1
  bandwidth: 1e30
  launch: 0
  links: [{bandwidth: 1e30, latency: 0}]
)yaml";

Estimate estimate_of(const std::string& yaml, const Sets& sets) {
  const Result result = plan_spec(yaml, sets);
  BOOST_TEST_REQUIRE(result.plan.estimate.has_value(), words_of(result));
  return *result.plan.estimate;
}

Estimate stack_with(const Sets& sets) { return estimate_of(stack, sets); }

// Of one hand-written call on 8e6 bytes. A node of 4 ranks has links of 8e6 bytes a second, and
// each of its ranks an adapter of 1e6.
double call_seconds(const std::string& mesh, const std::string& call) {
  return stack_with({"mesh=" + mesh, "vars.batch=2000",
                     text("model=[y: {{local: [v: \"{}\"]}}, loss: sum(y)]", call),
                     "hardware.links=[{ranks: 4, bandwidth: 8MB, latency: 1ms, efficiency: 1}, "
                     "{bandwidth: 1MB/s, latency: 0.1, efficiency: 1}]"})
      .step_seconds;
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_layer_is_three_products_and_recomputing_it_a_fourth) {
  const Estimate plain = stack_with({});
  BOOST_TEST(plain.step_seconds == 12, nearly);
  BOOST_TEST(plain.mfu == 1, nearly);
  BOOST_TEST(plain.tokens_per_second() == 1000. / 12, nearly);
  BOOST_TEST(stack_with({"hardware.efficiency=50%"}).step_seconds == 24, nearly);
  const Estimate recomputed = stack_with({"train.recompute=[layers.*]"});
  BOOST_TEST(recomputed.step_seconds == 16, nearly);
  BOOST_TEST(recomputed.mfu == 0.75, nearly);
  BOOST_TEST(
      stack_with({"train.recompute=[layers.*]", "train.keep=[layers.*.out]"}).step_seconds == 12,
      nearly);
}

BOOST_AUTO_TEST_CASE(other_ops_take_the_time_of_their_bytes_or_of_their_launches) {
  const std::string two_ops = R"yaml(
    dtype: float32
    inputs: {x: "normal([1000, 1000])"}
    model: [y: "rms_norm(x, none)", z: y + x]
    hardware: {memory: 1GB, flops: 1, bandwidth: 4MB, launch: 0}
  )yaml";
  // `x` is written, read into `y`, and read with `y`. Nothing reads `z`.
  BOOST_TEST(estimate_of(two_ops, {}).step_seconds == 1 + 2 + 2, nearly);
  const Estimate slow_host = estimate_of(two_ops, {"hardware.launch=10"});
  BOOST_TEST(slow_host.step_seconds == 3 * 10 + 2, nearly);
  BOOST_TEST(slow_host.spent.launches + slow_host.spent.compute == 32, nearly);
}

BOOST_AUTO_TEST_CASE(causal_attention_skips_the_scores_that_it_hides) {
  const auto attend = [](const char* causal) {
    return stack_with({"inputs.x=normal([1, 1, 1000, 1000])", "hardware.attention_efficiency=0.5",
                       text("model=[loss: \"sum(attention(x, x, x, causal={}))\"]", causal)})
        .step_seconds;
  };
  BOOST_TEST(attend("false") == 4, nearly);
  BOOST_TEST(attend("true") == 4 * (1000 * 1001 / 2.) / 1e6, nearly);
}

// The bytes are those of nccl-tests' bus bandwidth.
BOOST_AUTO_TEST_CASE(a_call_uses_the_first_link_that_holds_its_group) {
  BOOST_TEST(call_seconds("[b: 2, a: 4]", "all_reduce(x, a)") == 4 * 0.001 + 2 * 3 / 4., nearly);
  BOOST_TEST(call_seconds("[a: 2, b: 4]", "all_reduce(x, a)") == 2 * 0.1 + 8, nearly);
  // Each node has four of the members, and so four adapters.
  BOOST_TEST(call_seconds("[a: 8]", "all_reduce(x, a)") == 6 * 0.1 + 2 * 7 / 8. * 2, nearly);
  BOOST_TEST(call_seconds("[a: 8]", "shift(x, a)") == 0.1 + 8, nearly);
  // The second group of three has a rank in each node.
  BOOST_TEST(call_seconds("[b: 2, a: 3]", "shift(x, a)") == 0.1 + 8, nearly);
}

// arXiv:2104.04473, section 2.2.
BOOST_AUTO_TEST_CASE(equal_stages_have_the_published_bubble) {
  for (const auto& [schedule, chunks] : {std::pair("gpipe", 1), {"1f1b", 1}, {"interleaved", 2}}) {
    const Estimate estimate = stack_with(
        {"mesh=[pp: 4]", "vars.depth=8", "vars.batch=8000", "train.microbatches=8",
         text("pipeline={{axis: pp, split: layers, schedule: {}, chunks: 2}}", schedule)});
    BOOST_TEST(estimate.bubble() == 3. / 8 / chunks, nearly);
    BOOST_TEST(estimate.step_seconds == 8 * 6 * (1 + 3. / 8 / chunks), nearly);
  }
}

BOOST_AUTO_TEST_CASE(a_stage_with_no_work_idles_as_long_as_the_other_is_busy) {
  const Estimate estimate = stack_with({"mesh=[pp: 2]", "vars.batch=4000", "train.microbatches=4",
                                        "pipeline={axis: pp, split: [loss]}"});
  BOOST_TEST(estimate.step_seconds == 48, nearly);
  BOOST_TEST(estimate.bubble() == 1, nearly);
}

BOOST_AUTO_TEST_CASE(only_the_calls_that_compute_does_not_hide_are_exposed) {
  // An all_reduce of a weight's gradient takes a second, and a gather or a scatter half of one.
  const auto exposed = [](Sets sets) {
    sets.insert(sets.begin(),
                {"mesh=[dp: 2]", "vars.batch=2000", "place={x: [dp, null]}", "sharding.axis=dp",
                 "hardware.links=[{bandwidth: 4MB, latency: 0, efficiency: 1}]"});
    const Estimate estimate = stack_with(sets);
    BOOST_TEST(estimate.spent.compute + estimate.spent.traffic.at("dp") == estimate.step_seconds,
               nearly);
    return std::round(10 * estimate.spent.traffic.at("dp")) / 10;
  };
  BOOST_TEST(exposed({}) == 4);
  BOOST_TEST(exposed({"runtime.streams=2"}) == 1);  // The last gradient's.
  BOOST_TEST(exposed({"sharding.level=3"}) == 6);
  BOOST_TEST(exposed({"sharding.level=3", "runtime.overlap=[dp]"}) ==
             1);  // The first and the last.
}

BOOST_AUTO_TEST_CASE(a_device_needs_more_than_its_live_tensors) {
  const Sets sets{"mesh=[dp: 2]", "place={x: [dp, null]}", "hardware.slack=0.25",
                  "hardware.context=800MB", "hardware.buffers=50MB"};
  const Result result = plan_spec(stack, sets);
  BOOST_TEST(result.plan.estimate->memory == 1.25 * result.plan.programs[0].memory.peak + 850e6);
  BOOST_TEST(result.plan.estimate->fits());
  const Result over = plan_spec(stack, {"hardware.context=1GB"});
  BOOST_TEST(!over.plan.estimate->fits());
  CHECK_PASSES(over);
}

BOOST_AUTO_TEST_CASE(a_slow_step_is_over_its_budget) {
  CHECK_PASSES(plan_spec(stack, {"expect.max_step_time=12.5"}));
  const Result slow = plan_spec(stack, {"expect.max_step_time=11500ms"});
  BOOST_TEST(slow.verdict.findings.at(0).kind == FindingKind::budget);
  CHECK_CONTAINS(words_of(slow), "12 s, over the limit of 11.5 s");
}

BOOST_AUTO_TEST_CASE(hardware_is_read_as_people_write_it) {
  const auto hardware = [](const Sets& sets) { return *spec_of(stack, sets).hardware; };
  const Hardware larger = hardware({"hardware=NVIDIA H100", "hardware.memory=96GB"});
  BOOST_TEST(larger.memory == 96e9);
  BOOST_TEST(larger.peak_flops(DType::bfloat16) == 989e12);
  for (const char* written : {"50GB", "50 GB/s", "400Gb/s", "400 Gbps", "400Gbit", "5e10"})
    BOOST_TEST(hardware({text("hardware.bandwidth={}", written)}).bandwidth == 50e9, written);
  BOOST_TEST(hardware({"hardware.flops={bf16: 312 TFLOPS}"}).peak_flops(DType::bfloat16) == 312e12);
  BOOST_TEST(!spec_of(stack, {"hardware=none"}).hardware.has_value());
}

BOOST_AUTO_TEST_CASE(bad_hardware_is_refused_with_its_cause) {
  const std::vector<std::pair<Sets, std::string>> cases{
      {{"hardware=h1000"}, "did you mean `h100`"},
      {{"hardware={memory: 1GB}"}, "needs the key `flops`"},
      {{"hardware.efficiency=65"}, "0.65"},
      {{"hardware.bandwidth=0"}, "above 0"},
      {{"hardware.launch=-1"}, "0 or more"},
      {{"hardware.flops={bfloat16: 1e12}"}, "products in float32"},
      {{"hardware.links=[{bandwidth: 1}, {ranks: 8, bandwidth: 1}]"}, "innermost first"},
      {{"mesh=[dp: 16]", "hardware.links=[{ranks: 8, bandwidth: 1}]"}, "joins the mesh's 16 ranks"},
      {{"hardware=", "expect.max_step_time=1"}, "needs `hardware`"},
      {{"runtime.overlap=[dp]"}, "no axis `dp`"}};
  for (const auto& [sets, words] : cases) {
    const Result result = plan_spec(stack, sets);
    BOOST_TEST(result.verdict.status == Status::error, words);
    CHECK_CONTAINS(words_of(result), words);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
