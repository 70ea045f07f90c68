#include <boost/test/unit_test.hpp>
#include <cstring>

#include "checker/values/comparer.hpp"
#include "checker/values/data_feed.hpp"
#include "core/counting_device.hpp"
#include "core/elements.hpp"
#include "sim/simulator.hpp"
#include "tests/support/random_spec.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(fusion_tests)

namespace {

// The simulator fuses nothing for a device that it does not know.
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

  void observe(int /*watch*/, int /*microbatch*/, int /*rank*/, const Tensor& piece) override {
    pieces.push_back(dense_as(piece, piece.dtype()));
  }

  std::vector<Tensor> pieces;
};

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

// Each rank's logits are just over the size from which they are made again and not stored.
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

BOOST_AUTO_TEST_CASE(random_plans_give_the_same_bits_fused_and_not) {
  for (int seed = 0; seed < 150; ++seed) {
    const char* type = std::array{"dtype=float64", "dtype=float32", "dtype=bfloat16"}[seed % 3];
    BOOST_TEST(fusion_keeps_every_bit(spec_of(random_spec(seed), {type})), "seed " << seed);
  }
}

BOOST_AUTO_TEST_CASE(a_large_cross_entropy_gives_the_same_bits) {
  BOOST_TEST(fusion_keeps_every_bit(spec_of(large_loss)));
}

BOOST_AUTO_TEST_CASE(a_large_cross_entropy_stores_only_its_logits_and_their_gradient) {
  const Compiled compiled = compile(spec_of(large_loss));
  EigenSimulator simulator;
  CountingDevice device;
  Data data(DataFeed(compiled, simulator, device).next());
  Collector collector(compiled.reference);
  simulator.start_on(compiled.reference, device)->step(data, collector);
  BOOST_TEST(device.peak() < 2.05 * 128 * 65601 * 8);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
