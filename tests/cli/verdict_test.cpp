// The verdict on a job that the Python package has launched, from records that are written here.
#include <boost/test/unit_test.hpp>

#include "core/tensor/elements.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
namespace {

struct LaunchedRanks : ScratchFolder {
  LaunchedRanks() { rank("reference", 0, 1, finished); }

  void rank(const std::string& record, int number, int world, const std::string& events) const {
    const std::string stem = text("{}/rank-{}", record, number);
    write(stem + ".jsonl",
          text(R"({{"format": "shardcheck record", "version": 1, "rank": {}, "world": {}}})"
               "\n"
               R"({{"event": "tensor", "name": "w", "key": "w"}})"
               "\n{}\n",
               number, world, events));
    write_safetensors(path(stem + ".safetensors"),
                      {{{"w", tensor_of<double>({DType::float64, {2}}, {1, 2})}}});
  }

  Outcome verdict(const std::string& on_rank_0, const std::string& on_rank_1) const {
    rank("mesh", 0, 2, on_rank_0);
    rank("mesh", 1, 2, on_rank_1);
    return run_program(
        {"verdict", path("mesh"), "--label", "train", "--reference", path("reference")});
  }

  static std::string reduces(int count) {
    return text(R"({{"event": "call", "op": "all_reduce", "dtype": "float32", "count": {}}})"
                "\n",
                count);
  }

  const std::string finished = R"({"event": "end"})";
  const std::string raised = R"({"event": "stop", "how": "raised", "message": "KeyError"})";
  const std::string lost_peer =
      R"({"event": "stop", "how": "raised", "message": "reset", "lost_peer": true})";
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(verdict_tests, LaunchedRanks)

BOOST_AUTO_TEST_CASE(the_ranks_agree_in_their_calls_only_if_the_trace_has_passed) {
  const Outcome whole = verdict(reduces(4) + finished, reduces(4) + finished);
  BOOST_TEST(whole.status == 0);
  CHECK_CONTAINS(whole.out, "PASS  train against the reference");
  CHECK_CONTAINS(whole.out, "the ranks agree in their calls");

  const Outcome cut_short = verdict(reduces(4) + finished, reduces(4));
  BOOST_TEST(cut_short.status == 3);
  CHECK_CONTAINS(cut_short.out, "the calls are not checked");
  BOOST_TEST(cut_short.out.find("the ranks agree") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_mismatch_comes_before_the_crash_that_it_causes) {
  const Outcome outcome = verdict(reduces(4) + raised, reduces(5));
  BOOST_TEST(outcome.status == 1);
  CHECK_CONTAINS(outcome.out, "disagree in count");
}

BOOST_AUTO_TEST_CASE(a_rank_that_fails_by_itself_is_no_hang_and_comes_before_its_peers) {
  const Outcome outcome = verdict(reduces(4) + lost_peer, raised);
  BOOST_TEST(outcome.status == 2);
  CHECK_CONTAINS(outcome.err, "on the mesh, rank 1 failed:\nKeyError");
  // With nobody at fault but the transport, the call that rank 1 never made is the cause.
  BOOST_TEST(verdict(reduces(4) + lost_peer, finished).status == 1);
}

BOOST_AUTO_TEST_CASE(of_ranks_that_time_out_the_one_that_others_wait_for_is_named) {
  const std::string idle = R"({"event": "stop", "how": "timed_out", "message": "made no call"})";
  CHECK_CONTAINS(verdict(reduces(4) + idle, idle).out, "rank 1 made no call");
  CHECK_CONTAINS(verdict(idle, reduces(4) + idle).out, "rank 0 made no call");
  CHECK_CONTAINS(verdict(reduces(4) + idle, reduces(4) + idle).out, "ranks 0-1 made no call");
}

BOOST_AUTO_TEST_CASE(what_a_rank_could_not_record_rules_out_a_pass) {
  const std::string with_gap = R"({"event": "end", "unrecorded": ["the gradient of w"]})";
  const Outcome outcome = verdict(finished, with_gap);
  BOOST_TEST(outcome.status == 3);
  CHECK_CONTAINS(outcome.out, "the record of train lacks the gradient of w");
  BOOST_TEST(run_program({"compare", path("reference"), path("mesh"), "--common"}).status == 3);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
