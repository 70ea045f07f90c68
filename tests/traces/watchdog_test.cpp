#include <boost/test/unit_test.hpp>

#include "tests/traces/log_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(watchdog)

BOOST_AUTO_TEST_CASE(one_sequence_number_with_two_calls_is_a_mismatch) {
  const std::string most = timeout(0, 9) + timeout(1, 9) + timeout(3, 9);
  CHECK_VERDICT(trace_log(timeout(0, 9, "COALESCED", 5) + timeout(1, 9, "COALESCED", 7)),
                "mismatch");
  CHECK_VERDICT(trace_log(most + timeout(2, 9, "BROADCAST")), "mismatch 2");
  CHECK_VERDICT(trace_log(most + timeout(2, 9, "ALLREDUCE", 1)), "mismatch 2");
  // The exception repeats the line, without the global rank; that is no second vote.
  const std::string odd = timeout(1, 9, "BROADCAST");
  CHECK_VERDICT(trace_log(timeout(0, 9) + odd + "what(): " + odd.substr(odd.find("[Rank"))),
                "mismatch");
}

BOOST_AUTO_TEST_CASE(sizes_that_may_differ_and_calls_of_other_groups_are_a_hang) {
  CHECK_VERDICT(trace_log(timeout(0, 9, "ALLTOALL_BASE", 5) + timeout(1, 9, "ALLTOALL_BASE", 7)),
                "hang");
  CHECK_VERDICT(trace_log(timeout(0, 9) + timeout(1, 8, "BROADCAST")), "hang");
  CHECK_VERDICT(trace_log(timeout(0, 9, "ALLREDUCE", 5, 0) + timeout(2, 9, "ALLREDUCE", 7, 0)),
                "hang");
  CHECK_VERDICT(
      trace_log(timeout(0, 9, "ALLREDUCE", 5, 0) + in_group(0, 9, "ID 1 PG GUID 1 Rank 0") +
                timeout(3, 9, "ALLREDUCE", 7, 1) + in_group(3, 9, "ID 1 PG GUID 2 Rank 1")),
      "hang");
}

BOOST_AUTO_TEST_CASE(a_silent_rank_is_blamed_only_if_the_log_shows_it_at_all) {
  const std::string waiters = world_timeout(0) + world_timeout(1) + world_timeout(3);
  CHECK_VERDICT(trace_log(waiters), "hang");
  CHECK_VERDICT(trace_log(waiters + "errors.ChildFailedError: \n"), "hang 2");
  CHECK_VERDICT(trace_log("[rank2]: loading batch 17\n" + waiters), "hang 2");
  CHECK_VERDICT(
      trace_log(
          waiters +
          "[rank2]:[E101 00:00:01.0 ProcessGroupNCCL.cpp:1746] [PG ID 0 PG GUID 0(default_pg) "
          "Rank 2] Received a dump signal due to a collective timeout from rank 0 and we will "
          "try our best to dump the debug info. Last enqueued NCCL work: 8, last completed "
          "NCCL work: 8.\n"),
      "hang 2");
}

BOOST_AUTO_TEST_CASE(transfers_are_numbered_apart_from_collectives) {
  const std::string waiters = world_timeout(0) + world_timeout(1) + "errors.ChildFailedError: \n";
  const std::string tag = in_group(2, 9, "ID 0 PG GUID 0(default_pg) Rank 2");
  for (const auto& [name, count] : {std::pair("RECV", 5), {"SEND", 5}, {"COALESCED", 0}})
    CHECK_VERDICT(trace_log(text("{}{}{}", waiters, timeout(2, 9, name, count), tag)), "hang");
  CHECK_VERDICT(trace_log(timeout(0, 9, "COALESCED", 0) + timeout(1, 9, "RECV")), "hang");
}

BOOST_AUTO_TEST_CASE(groups_that_share_a_guid_are_told_apart_by_their_ranks) {
  const auto job = [](int rank, int place, int other_rank, int other_place) {
    const auto lines = [](int own, int own_place, int count) {
      return timeout(own, 9, "ALLREDUCE", count, own_place) +
             in_group(own, 9, text("ID 2 PG GUID 2(mesh_dp) Rank {}", own_place));
    };
    return trace_log(lines(rank, place, 5) + lines(other_rank, other_place, 7));
  };
  CHECK_VERDICT(job(0, 0, 2, 0), "hang");
  CHECK_VERDICT(job(1, 1, 2, 0), "hang");
  CHECK_VERDICT(job(0, 0, 2, 1), "mismatch");
}

BOOST_AUTO_TEST_CASE(a_rank_whose_timeout_may_be_folded_away_is_not_blamed) {
  const std::string folded = replaced(world_timeout(3), '\n', " [repeated 2x across cluster]\n");
  CHECK_VERDICT(trace_log("[rank2]: loading\n" + world_timeout(0) + world_timeout(1) + folded),
                "hang");
}

BOOST_AUTO_TEST_CASE(a_torn_line_gives_only_its_whole_fields) {
  const std::string whole = timeout(1, 9, "ALLREDUCE", 1234);
  const std::string torn = whole.substr(0, whole.find("34, ")) + "\n";
  CHECK_VERDICT(trace_log(timeout(0, 9, "ALLREDUCE", 1234) + torn), "hang");
  CHECK_VERDICT(trace_log(timeout(0, 9, "BROADCAST", 1234) + torn), "mismatch");
  CHECK_VERDICT(trace_log("[Rank 1] Watchdog caught collective operation timeout: "
                          "WorkNCCL(OpType=ALLREDUCE, Timeout(ms)=1800000) ran for 1800100 ms"),
                "hang");
}

BOOST_AUTO_TEST_CASE(a_timeout_outweighs_calls_that_agree) {
  CHECK_VERDICT(trace_log(on_ranks(
                    4, [](int rank) { return init(rank) + call(rank, {}) + world_timeout(rank); })),
                "hang");
}

BOOST_AUTO_TEST_CASE(a_timeout_that_names_no_rank_is_no_pass) {
  const std::string healthy = on_ranks(4, [](int rank) { return init(rank) + call(rank, {}); });
  const std::string torn = timeout(0, 1).substr(timeout(0, 1).find("Watchdog"));
  CHECK_VERDICT(trace_log(healthy), "pass");
  CHECK_VERDICT(trace_log(healthy + torn), "hang");
}

BOOST_AUTO_TEST_SUITE_END()
