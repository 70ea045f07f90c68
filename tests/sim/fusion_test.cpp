#include <boost/test/unit_test.hpp>
#include <cstring>

#include "checker/values/comparer.hpp"
#include "checker/values/data_feed.hpp"
#include "core/ops/counting_device.hpp"
#include "core/tensor/elements.hpp"
#include "sim/fusion/fusion.hpp"
#include "sim/simulator.hpp"
#include "tests/compiler/printed.hpp"
#include "tests/support/random_spec.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(fusion_tests)

namespace {

// It does not say that it fuses, so it is given each primitive.
struct OneByOne final : Device {
  Tensor allocate(const TensorType& type) override { return cpu.allocate(type); }
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override {
    cpu.launch(op, operands, result);
  }

  EigenDevice cpu;
};

struct EveryPiece final : Sink {
  EveryPiece(const Compiled& compiled, Device& device) {
    EigenSimulator simulator;
    DataFeed feed(compiled, simulator, device);
    const std::unique_ptr<Run> run = simulator.start_on(compiled.mesh, device);
    for (int step = 0; step < 2; ++step) {
      Data data(feed.next());
      run->step(data, *this);
    }
  }

  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& piece) override {
    pieces.push_back(dense_as(piece, piece.dtype()));
  }

  std::vector<Tensor> pieces;
};

// The largest difference that fusion makes, as a share of the tensor's size; NaN if only one has
// one.
double rounding_by_fusion(const Spec& spec) {
  const Compiled compiled = compile(spec);
  EigenDevice fusing;
  OneByOne plain;
  const EveryPiece got(compiled, fusing);
  const EveryPiece expected(compiled, plain);
  BOOST_TEST_REQUIRE(got.pieces.size() == expected.pieces.size());
  double largest = 0;
  for (size_t i = 0; i < got.pieces.size(); ++i) {
    const Distance gap = distance(got.pieces[i], expected.pieces[i]);
    if (gap.error != 0) largest = worse(largest, gap.error / gap.magnitude);
  }
  return largest;
}

int blocked_passes(const Spec& spec) {
  Compiled compiled = compile(spec);
  Program& program = compiled.mesh.distinct.back();
  fuse(program, compiled.mesh.microbatches);
  return int(std::ranges::count_if(program.instructions, [](const Instruction& instruction) {
    const auto* kernel = std::get_if<FusedKernel>(&instruction.action);
    return kernel && std::holds_alternative<fused::Attention>(*kernel);
  }));
}

std::string printed_after_fusion(const std::string& yaml) {
  MeshProgram programs = compile(spec_of(yaml)).mesh;
  for (Program& program : programs.distinct) fuse(program, programs.microbatches);
  return to_string(programs);
}

double reference_peak(const Spec& spec) {
  const Compiled compiled = compile(spec);
  EigenSimulator simulator;
  CountingDevice device;
  Data data(DataFeed(compiled, simulator, device).next());
  Collector collector(compiled.reference);
  simulator.start_on(compiled.reference, device)->step(data, collector);
  return device.peak();
}

// No size is a multiple of a block or of a vector, and two queries' heads share each key's.
constexpr const char* long_attention = R"yaml(
  vars: {queries: 203, keys: 203, causal: true}
  mesh: [tp: 2, cp: 1]
  modules:
    mix:
      args: [q, k, v]
      steps:
        - y: attention(q, k, v, causal=causal)
  inputs:
    gain: normal([2, 1, 1, 1])
  params:
    q: normal([1, 4, queries, 9])
    k: normal([1, 2, keys, 9])
    v: normal([1, keys, 2, 11])
  model:
    - y: mix(gain * q, gain * k, transpose(gain * v, 1, 2))
    - loss: mean(y * y)
  place: {q: {tp: shard(1), cp: shard(2)}, k: {tp: shard(1)}, v: {tp: shard(2)}}
  train: {optimizer: sgd(lr=0.1)}
)yaml";

bool fusion_keeps_every_bit(const Spec& spec) {
  const Compiled compiled = compile(spec);
  EigenDevice fusing;
  OneByOne plain;
  return std::ranges::equal(EveryPiece(compiled, fusing).pieces, EveryPiece(compiled, plain).pieces,
                            [](const Tensor& a, const Tensor& b) {
                              return a.count() == 0 ||
                                     std::memcmp(a.data(), b.data(), size_t(a.type().bytes())) == 0;
                            });
}

// Each rank's logits are so large that what follows from them is made again and not stored.
constexpr const char* large_loss = R"yaml(
  mesh: [tp: 2]
  inputs:
    labels: randint([128], 0, 65601)
  params:
    logits: normal([128, 65601])
  model:
    - loss: cross_entropy(logits, labels)
  place: {logits: {tp: shard(1)}}
  train: {}
)yaml";

}  // namespace

BOOST_AUTO_TEST_CASE(a_chain_is_folded_into_its_reader_but_not_past_a_probe) {
  const char* two_chains = R"yaml(
    inputs:
      a: normal([2, 3])
      b: normal([2, 3])
    model:
      - h: exp(a - b)
      - y: sum(sin(h) * a, 1)
  )yaml";
  CHECK_PRINTS(printed_after_fusion(two_chains), R"(
    rank 0
    step:
      %0 = feed 0 replicated : float64[2, 3]
      %1 = feed 1 replicated : float64[2, 3]
      # h: sub
      # h: exp
      %3 = fused exp(sub($0, $1)) %0 %1 : float64[2, 3]
      observe h %3
      # y: sin
      # y: mul
      # y: sum
      %6 = fused sum dims=[1] of mul(sin($0), $1) %3 %0 : float64[2]
      observe y %6
  )");
}

BOOST_AUTO_TEST_CASE(a_long_attention_is_one_kernel_for_each_pass) {
  const std::string printed = printed_after_fusion(R"yaml(
    params:
      q: normal([130, 8])
      k: normal([140, 8])
      v: normal([140, 5])
    model:
      - y: softmax(einsum("qd,kd->qk", q, k), 1) @ v
      - loss: sum(y)
    train: {}
  )yaml");
  // The three gradients have 130 * 8 + 140 * 8 + 140 * 5 elements.
  CHECK_PRINTS(lines_with("fused", printed), R"(
    % = fused attention % % % : float64[130, 5]
    % = fused attention_grad % % % % : float64[2860]
  )");
  CHECK_PRINTS(lines_with("[130, 140]", printed), "");
}

BOOST_AUTO_TEST_CASE(random_plans_give_the_same_bits_fused_and_not) {
  for (int seed = 0; seed < 150; ++seed) {
    const char* type = std::array{"dtype=float64", "dtype=float32", "dtype=bfloat16"}[seed % 3];
    BOOST_TEST(fusion_keeps_every_bit(spec_of(random_spec(seed), {type})), "seed " << seed);
  }
}

BOOST_AUTO_TEST_CASE(a_large_cross_entropy_gives_the_same_bits) {
  BOOST_TEST(fusion_keeps_every_bit(spec_of(large_loss)));
}

BOOST_AUTO_TEST_CASE(tensors_that_are_made_again_have_the_same_bits_in_each_microbatch) {
  BOOST_TEST(fusion_keeps_every_bit(spec_of(R"yaml(
    mesh: [tp: 2]
    inputs:
      x: normal([2200, 64])
      labels: randint([2200], 0, 130)
    params:
      gain: normal([64])
      w: normal([64, 130])
    model:
      - h: layer_norm(rms_norm(x * gain, gain), gain, gain)
      - loss: cross_entropy(h @ w, labels)
    place: {w: {tp: shard(1)}}
    train: {optimizer: adam, microbatches: 2}
  )yaml")));
}

BOOST_AUTO_TEST_CASE(a_large_cross_entropy_stores_only_its_logits_and_their_gradient) {
  BOOST_TEST(reference_peak(spec_of(large_loss)) < 2.05 * 128 * 65601 * 8);
}

BOOST_AUTO_TEST_CASE(attention_in_blocks_gives_what_its_primitives_do) {
  const std::vector<std::pair<Sets, int>> cases{
      {{}, 2},
      {{"vars.causal=false"}, 2},
      {{"vars.queries=70", "vars.keys=300"}, 2},
      {{"vars.queries=300", "vars.keys=70"}, 2},
      {{"mesh.cp=2"}, 2},
      {{"mesh.cp=2", "vars.queries=200", "place.q.cp=zigzag(2)"}, 2},
      {{"train.microbatches=2"}, 2},
      {{"train.recompute=[y]"}, 3},
      {{"train.frozen=[q, v]"}, 2},
      // With the keys cut, the softmax has calls in it.
      {{"mesh.cp=2", "place.q.cp=replicate", "place.k.cp=shard(2)"}, 0}};
  for (auto [sets, passes] : cases) {
    BOOST_TEST_INFO_SCOPE(join(sets, " "));
    BOOST_TEST(blocked_passes(spec_of(long_attention, sets)) == passes);
    BOOST_TEST(rounding_by_fusion(spec_of(long_attention, sets)) < 1e-13);
    sets.emplace_back("dtype=float32");
    BOOST_TEST(rounding_by_fusion(spec_of(long_attention, sets)) < 1e-5);
  }
}

BOOST_AUTO_TEST_CASE(attention_in_blocks_stores_no_scores) {
  const double scores = 2.0 * 4 * 2048 * 2048 * 8;
  BOOST_TEST(reference_peak(spec_of(long_attention, {"vars.queries=2048", "vars.keys=2048"})) <
             scores / 8);
}

BOOST_AUTO_TEST_CASE(what_only_resembles_attention_keeps_its_own_meaning) {
  const auto with = [](const char* weights) {
    return spec_of(text(R"yaml(
      params:
        q: normal([130, 8])
        k: normal([130, 8])
        v: normal([130, 8])
      model:
        - seen: (arange(130) * 7 + unsqueeze(arange(130), 1)) % 5 > 0
        - y: ({}) @ v
        - loss: sum(y * y)
      train: {{}}
    )yaml",
                        weights));
  };
  const char* scores = R"(einsum("qd,kd->qk", q, k))";
  BOOST_TEST(blocked_passes(with(text("softmax({}, 1)", scores).c_str())) == 2);
  for (const char* weights :
       {"softmax({0}, 0)", "softmax(where(seen, {0}, -3.0), 1)", "softmax({0}, 1) * seen",
        "softmax({0} * 2, 1)", "exp({0} - amax({0}, 1, keepdim=true)) / sum(exp({0}), 1)"}) {
    BOOST_TEST(fusion_keeps_every_bit(with(text(weights, scores).c_str())), weights);
  }
}

BOOST_AUTO_TEST_CASE(a_nan_in_a_value_that_no_query_sees_still_shows) {
  const Result result = run_spec(R"yaml(
    params:
      q: normal([130, 8])
      k: normal([300, 8])
    model:
      - y: attention(q, k, k / unsqueeze(299 - arange(300), 1), causal=true)
  )yaml");
  CHECK_CONTAINS(words_of(result), "y is not finite");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
