#include <boost/test/unit_test.hpp>
#include <cmath>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(published_tests)

namespace {

int count_calls(const Result& result, Collective kind, Phase phase) {
  return int(std::ranges::count_if(program_of(result, 0).ops, [&](const ListedOp& op) {
    return op.call == kind && result.plan.origins[op.origin].phase == phase;
  }));
}

// Adam in mixed precision on a multiple of 1,024 params, which every N here cuts evenly.
ProgramSummary zero_plan(double params, int ranks, int level) {
  const Result result = plan_spec(text(R"yaml(
    mesh: [dp: {}]
    dtype: float16
    inputs:
      x: normal([1024, 1024])
    params:
      w: normal([1024, {}])
    model:
      - loss: sum((2 * x) @ w @ w.T)
    place: {{x: {{dp: shard(0)}}}}
    sharding: {{axis: dp, level: {}}}
    train: {{optimizer: adam(), master_dtype: float32}}
    )yaml",
                                       ranks, int64_t(params / 1024), level));
  return program_of(result, 0);
}

}  // namespace

// Llama 3, table 3, with the released vocabulary of 128,256.
BOOST_AUTO_TEST_CASE(llama_3_has_its_parameter_counts) {
  const Sets small{"train.microbatches=1", "pipeline.schedule=1f1b", "expect="};
  BOOST_TEST(plan_file("specs/llama3/8b.yaml", small).at(0).plan.parameters == 8'030'261'248);
  BOOST_TEST(plan_file("specs/llama3/70b.yaml", small).at(0).plan.parameters == 70'553'706'496);
  BOOST_TEST(plan_file("specs/llama3/405b.yaml", small).at(0).plan.parameters == 405'853'388'800);
}

// ZeRO (arXiv:1910.02054), table 1, in GB. Some cells are rounded and some cut off.
BOOST_AUTO_TEST_CASE(zeros_memory_table) {
  const std::vector<std::pair<int, std::string>> table{
      {1, "120 120 120 2048 2048 2048 16000 16000 16000"},
      {4, "52.5 41.3 30 896 704 512 7000 5500 4000"},
      {16, "35.6 21.6 7.5 608 368 128 4750 2875 1000"},
      {64, "31.4 16.6 1.88 536 284 32 4187 2218 250"},
      {256, "30.4 15.4 0.47 518 263 8 4046 2054 62.5"},
      {1024, "30.1 15.1 0.12 513 257 2 4011 2013 15.6"}};
  for (const auto& [ranks, row] : table) {
    const std::vector<std::string> cells = split(row, ' ');
    for (int column = 0; column < 9; ++column) {
      const double params = std::floor(std::array{7.5e9, 128e9, 1e12}[column / 3] / 1024) * 1024;
      const int level = column % 3 + 1;
      const Memory memory = zero_plan(params, ranks, level).memory;
      const double bytes = memory.params + memory.grads + memory.optimizer;
      const double whole = std::array{4, 2, 0}[level - 1];
      BOOST_TEST(bytes == whole * params + (16 - whole) * params / ranks);
      const size_t point = cells[column].find('.');
      const double unit =
          point == std::string::npos ? 1 : std::pow(0.1, cells[column].size() - point - 1);
      BOOST_TEST(std::fabs(bytes / 1e9 - std::stod(cells[column])) <= unit);
    }
  }
}

// Its section 7: 2 elements a param, or 3 at level 3, times the ring's (N - 1) / N.
BOOST_AUTO_TEST_CASE(zeros_traffic) {
  const double params = std::floor(7.5e9 / 1024) * 1024;
  for (int level = 0; level <= 3; ++level)
    BOOST_TEST(zero_plan(params, 64, level).bytes_sent ==
               (level == 3 ? 3 : 2) * params * 2 * 63 / 64);
}

// Megatron-LM (arXiv:2104.04473 and 2205.05198): what one more layer adds.
BOOST_AUTO_TEST_CASE(megatrons_collectives_for_a_layer) {
  using enum Collective;
  const auto with_layers = [](const char* file, int layers) {
    return plan_file(file, {text("vars.n_layers={}", layers), "vars.batch=1", "vars.seq=8192",
                            "vars.heads=32", "vars.kv_heads=8", "vars.head_dim=128", "mesh.tp=8",
                            "dtype=bfloat16", "expect="})
        .at(0);
  };
  const auto added = [&](const char* file, Collective kind, Phase phase) {
    return count_calls(with_layers(file, 2), kind, phase) -
           count_calls(with_layers(file, 1), kind, phase);
  };
  const char* tensor = "specs/models/llama-tp.yaml";
  const char* sequence = "specs/models/llama-tp-sp.yaml";
  for (const Phase phase : {Phase::forward, Phase::backward}) {
    BOOST_TEST(added(tensor, all_reduce, phase) == 2);
    BOOST_TEST(added(tensor, all_gather, phase) == 0);
    BOOST_TEST(added(sequence, all_gather, phase) == 2);
    BOOST_TEST(added(sequence, reduce_scatter, phase) == 2);
  }
  const auto sent = [&](const char* file) {
    return with_layers(file, 2).plan.programs[0].bytes_sent -
           with_layers(file, 1).plan.programs[0].bytes_sent;
  };
  BOOST_TEST(sent(tensor) == 469'762'048);
  // Sequence parallelism also reduces the gradients of the two norms' weights.
  BOOST_TEST(sent(sequence) == 469'762'048 + 2 * (2 * 4096 * 2 * 7 / 8));
}

// arXiv:2104.04473, section 2.2, and Megatron-LM's warm-up counts.
BOOST_AUTO_TEST_CASE(pipeline_bubbles_and_microbatches_in_flight) {
  const auto check = [](const char* schedule, int stages, int microbatches, int chunks,
                        double bubble, const std::vector<int>& in_flight) {
    const Result result =
        plan_file(
            "specs/features/_mlp.yaml",
            {text("mesh=[pp: {}]", stages), text("vars.depth={}", stages * chunks), "vars.batch=32",
             text("pipeline={{axis: pp, split: layers, schedule: {}, chunks: {}}}", schedule,
                  chunks),
             text("train.microbatches={}", microbatches)})
            .at(0);
    CHECK_PASSES(result);
    BOOST_TEST(result.plan.pipeline.value().bubble == bubble, boost::test_tools::tolerance(1e-12));
    BOOST_TEST(result.plan.pipeline.value().in_flight == in_flight);
  };
  check("gpipe", 4, 8, 1, 3. / 8, {8, 8, 8, 8});
  check("1f1b", 4, 8, 1, 3. / 8, {4, 3, 2, 1});
  check("1f1b", 4, 2, 1, 3. / 2, {2, 2, 2, 1});
  check("interleaved", 4, 8, 2, 3. / 16, {11, 9, 7, 5});
  check("interleaved", 4, 4, 2, 3. / 8, {8, 8, 7, 5});
  check("interleaved", 16, 32, 8, 15. / 256,
        {143, 141, 139, 137, 135, 133, 131, 129, 127, 125, 123, 121, 119, 117, 115, 113});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
