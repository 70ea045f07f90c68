#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "checker/plan/summary.hpp"
#include "checker/values/data_feed.hpp"
#include "core/program/executor.hpp"
#include "core/tensor/elements.hpp"
#include "sim/simulator.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(memory_tests)

namespace {

// One rank that really computes, and owns every buffer that it holds. Its peers send zeros.
class LoneRank final : public Device, public Transport, public Data, public Sink {
 public:
  explicit LoneRank(std::vector<Tensor> sources) : Data(std::move(sources)) {}

  Tensor allocate(const TensorType& type) override {
    peak = std::max(peak, *live_ += type.bytes());
    return {type,
            {new std::byte[type.bytes() + 1](),
             [live = live_, bytes = type.bytes()](const std::byte* block) {
               *live -= bytes;
               delete[] block;
             }}};
  }
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override {
    cpu_.launch(op, operands, result);
  }
  Tensor upload(const Tensor& on_host) override {
    Tensor own = allocate(on_host.type());
    copy_elements(on_host, own);
    return own;
  }
  void communicate(std::span<Message> messages) override {
    for (Message& message : messages)
      message.result = message.call().kind == Collective::send ? message.operand
                                                               : allocate(*message.result_type);
  }
  void observe(int /*probe*/, int /*microbatch*/, int /*rank*/, const Tensor& /*piece*/) override {}

  int64_t peak = 0;

 private:
  EigenDevice cpu_;
  std::shared_ptr<int64_t> live_ = std::make_shared<int64_t>(0);
};

Memory mlp_memory(Sets sets) {
  sets.insert(sets.end(), {"vars.batch=512", "vars.hidden=64", "vars.depth=8"});
  return program_of(plan_file("specs/features/_mlp.yaml", sets).at(0), 0).memory;
}

}  // namespace

BOOST_AUTO_TEST_CASE(the_planned_peak_is_what_a_running_rank_holds) {
  EigenSimulator simulator;
  for (const char* file :
       {"features/fsdp.yaml", "features/recompute.yaml", "features/mixed-precision.yaml",
        "features/loss-per-microbatch.yaml", "models/convnet-dp.yaml", "models/zero1-by-hand.yaml",
        "paddle/fc-adam.yaml"}) {
    const Compiled compiled = compile(spec_in(std::string("specs/") + file));
    for (const int rank : {0, compiled.mesh.mesh.rank_count() - 1}) {
      LoneRank lone(DataFeed(compiled, simulator, simulator.device()).next());
      Executor executor(compiled.mesh, rank);
      for (int step = 0; step < 2; ++step) executor.run_step(lone, lone, lone, lone);
      BOOST_TEST(std::fabs(planned_memory(compiled.mesh, rank).peak / double(lone.peak) - 1) <= 0.1,
                 file << ": planned " << planned_memory(compiled.mesh, rank).peak << ", held "
                      << lone.peak);
    }
  }
}

// A fused kernel holds q, k, v and its output, and in the backward pass a gradient of each.
BOOST_AUTO_TEST_CASE(attention_is_counted_without_its_scores) {
  for (const int64_t seq : {1024, 65536}) {
    const Result result = plan_spec(text(R"yaml(
      dtype: bfloat16
      params:
        q: normal([2, 8, {0}, 128])
        k: normal([2, 8, {0}, 128])
        v: normal([2, 8, {0}, 128])
      model:
        - loss: sum(attention(q, k, v, causal=true))
      train: {{}}
      )yaml",
                                         seq));
    const double tensor = 2. * 8 * double(seq) * 128 * 2;
    BOOST_TEST(result.plan.programs.at(0).memory.peak >= 6 * tensor);
    BOOST_TEST(result.plan.programs.at(0).memory.peak <= 8 * tensor);
  }
}

BOOST_AUTO_TEST_CASE(recomputation_keeps_one_modules_activations_and_the_inputs_of_the_rest) {
  const double kept = mlp_memory({}).activations;
  BOOST_TEST(kept >= 8 * 2 * 512 * 256 * 8);
  BOOST_TEST(mlp_memory({"train.recompute=[layers.*]"}).activations < kept / 3);
}

BOOST_AUTO_TEST_CASE(one_f_one_b_holds_fewer_microbatches_than_gpipe) {
  const auto with = [](const char* schedule) {
    return mlp_memory({"mesh=[pp: 2]",
                       text("pipeline={{axis: pp, split: layers, schedule: {}}}", schedule),
                       "train.microbatches=8"})
        .activations;
  };
  BOOST_TEST(with("1f1b") < with("gpipe") / 2);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
