#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(paddle)

BOOST_AUTO_TEST_CASE(every_scenario_passes) {
  const std::vector<std::string> files = spec_files("specs/paddle");
  BOOST_TEST(files.size() == 10U);
  for (const std::string& file : files) {
    const bool is_large = file.find("vocab-ce") != std::string::npos;
    CHECK_PASSES(run_file(file, is_large ? Sets{"vars.seq=64", "vars.vocab=301"} : Sets{})[0]);
  }
}

BOOST_AUTO_TEST_CASE(the_embedding_has_paddles_nine_ops_on_every_rank) {
  const Result result = plan_file("specs/paddle/embedding.yaml")[0];
  for (int rank = 0; rank < 4; ++rank) {
    BOOST_TEST(
        ops_of(result, rank) ==
        "reshape embedding all_reduce(y) mean full mean_grad embedding_grad all_reduce(x) scale");
  }
  BOOST_TEST(program_of(result, 0).ops[2].bytes == 6 * 512 * 128 * 4);
  BOOST_TEST(program_of(result, 0).ops[7].bytes == 32 * 128 * 4);
  BOOST_TEST(placement_of(result, "loss") == "{x: partial(avg)}");
}

BOOST_AUTO_TEST_CASE(the_shipped_local_layer_doubles_its_loss) {
  const Result result = run_file("specs/paddle/local-layer-as-shipped.yaml")[0];
  BOOST_TEST_REQUIRE(result.verdict.findings.size() == 1U);
  BOOST_TEST(to_string(result.verdict.findings[0].tensor) == "loss");
  BOOST_TEST(result.verdict.findings[0].factor.value_or(0) == 2);
  BOOST_TEST(result.verdict.findings[0].axis == "x");
}

BOOST_AUTO_TEST_CASE(the_order_of_includes_does_not_change_the_plan) {
  const Result one = plan_file("specs/paddle/strategy-order/pp-tp-sharding.yaml")[0];
  const Result other = plan_file("specs/paddle/strategy-order/sharding-tp-pp.yaml")[0];
  for (int rank = 0; rank < 8; ++rank) {
    BOOST_TEST(ops_of(one, rank) == ops_of(other, rank));
    BOOST_TEST(program_of(one, rank).bytes_sent == program_of(other, rank).bytes_sent);
  }
}

BOOST_AUTO_TEST_CASE(the_hybrid_mesh_has_paddles_groups_and_three_small_all_reduces) {
  const Result result = plan_file("specs/paddle/hybrid-vocab-ce.yaml")[0];
  using Groups = std::vector<std::vector<int>>;
  const auto groups = [&](const char* axis) {
    return result.mesh.groups({result.mesh.axis_named(axis)});
  };
  BOOST_TEST((groups("mp") == Groups{{0, 1}, {2, 3}, {4, 5}, {6, 7}}));
  BOOST_TEST((groups("sharding") == Groups{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
  BOOST_TEST((groups("pp") == Groups{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  BOOST_TEST(result.plan.communicators == 4);
  BOOST_TEST(result.plan.most_communicators_on_a_rank == 1);
  BOOST_TEST(calls_of(result) == "all_reduce(mp) all_reduce(mp) all_reduce(mp)");
  BOOST_TEST(program_of(result, 0).bytes_sent == 3 * 4096 * 4);
}

BOOST_AUTO_TEST_CASE(synchronised_batch_norm_forces_one_stream_and_says_so) {
  const Result result = plan_file("specs/paddle/mnist-sync-bn.yaml", {"runtime={streams: 2}"})[0];
  BOOST_TEST(result.plan.streams == 1);
  CHECK_CONTAINS(words_of(result), "forces 1 stream");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
