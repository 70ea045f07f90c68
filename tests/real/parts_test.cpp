#include <filesystem>

#include "checker/commands/check.hpp"
#include "core/program/call_log.hpp"
#include "real/conform/suspects.hpp"
#include "real/job/progress.hpp"
#include "real/job/protocol.hpp"
#include "sim/simulator.hpp"
#include "tests/real/jobs.hpp"

namespace shardcheck::testing {
namespace {

using namespace real;

// The simulator, but that rank 1 says that it made its last call twice.
class Stutterer final : public Backend {
 public:
  std::string_view name() const override { return "stutterer"; }
  std::unique_ptr<Run> start(const MeshProgram& program) override {
    auto run = std::make_unique<Stuttering>();
    run->inner = simulator_.start(program);
    run->calls = CallLogger(program).planned(1, 0);
    run->calls.push_back(run->calls.back());
    return run;
  }

 private:
  struct Stuttering final : Run {
    void step(Data& data, Sink& sink) override { inner->step(data, sink); }
    const std::vector<RecordedCall>* issued_calls(int rank) const override {
      return rank == 1 ? &calls : nullptr;
    }

    std::unique_ptr<Run> inner;
    std::vector<RecordedCall> calls;
  };

  EigenSimulator simulator_;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(parts)

BOOST_AUTO_TEST_CASE(a_program_survives_the_journey_to_its_rank_and_a_torn_message_is_refused) {
  const Compiled compiled =
      compile(read_spec(load_document(source_path("specs/functions/layers.yaml"))));
  const Program& sent = compiled.mesh.program(0);
  Parcel parcel = encode(command::Load{.mesh = compiled.mesh.mesh, .program = sent});
  const auto arrived = std::get<command::Load>(decode_command(parcel));
  BOOST_TEST((arrived.mesh == compiled.mesh.mesh));
  BOOST_TEST(arrived.program.freed == sent.freed);
  BOOST_TEST_REQUIRE(arrived.program.instructions.size() == sent.instructions.size());
  for (size_t i = 0; i < sent.instructions.size(); ++i) {
    // A literal is equal only to the very same tensor.
    const auto* op = std::get_if<Op>(&sent.instructions[i].action);
    if (op && std::holds_alternative<op::Literal>(*op)) continue;
    BOOST_TEST((arrived.program.instructions[i].action == sent.instructions[i].action));
  }
  parcel.fields.resize(parcel.fields.size() / 2);
  BOOST_CHECK_THROW(decode_command(parcel), std::runtime_error);
}

BOOST_AUTO_TEST_CASE(waits_are_followed_across_groups_to_the_rank_that_waits_for_nobody) {
  const auto call_in = [](GroupRanks group) {
    return RecordedCall{{.kind = Collective::barrier},
                        std::make_shared<const GroupRanks>(std::move(group))};
  };
  Progress progress(4);
  for (int rank = 0; rank < 4; ++rank) progress.begin(rank, "computing");
  progress.entered(0, call_in({0, 1}));
  progress.entered(1, call_in({1, 3}));
  BOOST_TEST(progress.laggards() == std::vector{3});
  progress.entered(3, call_in({1, 3}));
  BOOST_TEST(progress.laggards() == std::vector{1});
}

BOOST_AUTO_TEST_CASE(a_call_that_a_rank_made_and_the_plan_lacks_fails_the_run) {
  const Ranks ranks("host");
  EigenSimulator simulator;
  Stutterer backend;
  const Result result =
      check_document(load_document(ranks.mlp), ranks.mlp, {}, {simulator, &backend});
  BOOST_TEST_REQUIRE(result.verdict.status == Status::fail);
  BOOST_TEST(result.verdict.findings[0].kind == FindingKind::sequence);
  BOOST_TEST(result.verdict.findings[0].ranks == std::vector{1});
}

BOOST_AUTO_TEST_CASE(conform_blames_the_fewest_ranks_that_explain_every_wrong_result) {
  const GroupRanks all{0, 1, 2, 3};
  BOOST_TEST(blame_for({{"", 1, all}, {"", 1, {0, 1}}}).ranks == std::vector{1});
  BOOST_TEST(blame_for({{"", 0, all}, {"", 3, {2, 3}}, {"", 0, {2, 0}}}).ranks == std::vector{2});
  BOOST_TEST(blame_for({{"", 0, all}, {"", 3, {1, 3}}}).ranks == (std::vector{1, 3}));
}

BOOST_AUTO_TEST_CASE(conform_names_a_slow_rank_or_pair_but_not_the_network_between_machines) {
  const auto slow_where = [](bool (*is_slow)(int, int)) {
    std::vector<PairSpeed> pairs;
    for (int from = 0; from < 8; ++from) {
      for (int to = 0; to < 8; ++to) {
        const bool crosses = from / 4 != to / 4;
        const double usual = crosses ? 1e10 : 2e11;
        if (from != to)
          pairs.push_back({.from = from,
                           .to = to,
                           .crosses_machines = crosses,
                           .bytes_a_second = is_slow(from, to) ? usual / 9 : usual});
      }
    }
    return join(slow_links(pairs), "\n");
  };
  BOOST_TEST(slow_where([](int, int) { return false; }).empty());
  BOOST_TEST(slow_where([](int from, int to) { return from == 5 || to == 5; }) ==
             "rank 5 is slow: 14 of its 14 transfers are under 1/4 of the median");
  CHECK_CONTAINS(slow_where([](int from, int to) { return from == 1 && to == 2; }),
                 "from rank 1 to rank 2 is slow");
}

BOOST_AUTO_TEST_CASE(the_program_starts_without_its_modules_and_says_what_it_lacks) {
  const Ranks ranks("cuda");
  const std::string alone = ranks.folder.path("shardcheck");
  std::filesystem::copy_file(build_path("shardcheck"), alone);
  BOOST_TEST(run_command({alone, "run", ranks.mlp}).status == 0);
  for (const char* says : {"built without", "needs CUDA and NCCL 2.14 or later:"}) {
    const Outcome outcome = run_command({alone, "run", ranks.mlp, "--backend", "cuda"});
    BOOST_TEST(outcome.status == 3);
    CHECK_CONTAINS(unwrapped(outcome.out), says);
    ranks.folder.write("libshardcheck_cuda.so", "not loadable");
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
