#include <boost/test/unit_test.hpp>

#include "tests/traces/output_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(waits_in_output)

namespace {

std::string dump_signal(int rank, const std::string& sender, int enqueued, int completed) {
  return text(
      "[rank{0}]:[E101 00:00:01.0 ProcessGroupNCCL.cpp:1746] [PG ID 0 PG GUID 0(default_pg) Rank "
      "{0}] Received a dump signal due to a collective timeout from {1} and we will try our best "
      "to dump the debug info. Last enqueued NCCL work: {2}, last completed NCCL work: {3}.\n",
      rank, sender, enqueued, completed);
}

std::string fingerprint(int member, int number, const std::string& shape) {
  return text(
      "Rank {} is running collective: CollectiveFingerPrint(SequenceNumber={}, OpType=ALLREDUCE, "
      "TensorShape={}, TensorDtypes=Float, TensorDeviceTypes=TensorOptions(device=cuda))",
      member, number, shape);
}

std::string unlike(int rank, const std::string& own, const std::string& other) {
  return raises(
      rank, text("RuntimeError: Detected mismatch between collectives on ranks. {}, but {}.", own,
                 other));
}

}  // namespace

BOOST_AUTO_TEST_CASE(ranks_that_a_fragment_lacks_are_no_suspects) {
  const auto hosts = [](int first, int last) {
    return on_ranks(4 * last + 4,
                    [&](int rank) { return rank / 4 < first ? "" : world_timeout(rank); }) +
           torchrun_end(4 * last, -6);
  };
  CHECK_VERDICT(trace_log(hosts(1, 1)), "hang");
  CHECK_VERDICT(trace_log(hosts(1, 3)), "hang");
  CHECK_VERDICT(trace_log(torchrun_end(4, -6, "<N/A>", "00:00:09") + hosts(1, 3)), "hang 0 1 2 3");
  BOOST_TEST(trace_log(world_timeout(37)).verdict.notes.empty());
}

BOOST_AUTO_TEST_CASE(a_silent_rank_is_found_at_the_end_of_the_world_and_in_a_strided_group) {
  CHECK_VERDICT(trace_log(on_ranks(3, world_timeout) + torchrun_end(0, -6)), "hang 3");
  std::string strided;
  for (const int member : {0, 1, 3}) {
    strided += timeout(1 + 2 * member, 9, "ALLREDUCE", 5, member) +
               in_group(1 + 2 * member, 9, text("ID 2 PG GUID 7 Rank {}", member));
  }
  CHECK_VERDICT(trace_log(strided), "hang");
  CHECK_VERDICT(trace_log(strided + torchrun_end(7, -6)), "hang 5");
}

BOOST_AUTO_TEST_CASE(gloos_timeouts_leave_one_rank_silent) {
  const auto waits = [](int rank) { return raises(rank, gloo_timeout); };
  CHECK_VERDICT(trace_log(on_ranks_but(4, 1, waits) + torchrun_end(0, 1)), "hang 1");
  CHECK_VERDICT(trace_log(on_ranks_but(4, 1, waits)), "hang");
  CHECK_VERDICT(trace_log(waits(0) + waits(3) + torchrun_end(0, 1)), "hang");
}

BOOST_AUTO_TEST_CASE(dump_signals_show_how_far_each_rank_has_got) {
  const std::string others =
      on_ranks(3, [](int rank) { return dump_signal(rank, "this local rank", 12, 10); });
  CHECK_VERDICT(trace_log(others), "hang");
  CHECK_VERDICT(trace_log(others + dump_signal(3, " rank 0", 10, 10)), "hang 3");
  CHECK_VERDICT(trace_log(others + dump_signal(3, " rank 0", -1, -1)), "hang 3");
  CHECK_VERDICT(trace_log(others + dump_signal(3, " rank 0", 12, 7)), "hang 3");
  CHECK_VERDICT(trace_log(others + dump_signal(3, " rank 0", 12, 10)), "hang");
  // It has timed out itself, in some other group.
  CHECK_VERDICT(trace_log(others + dump_signal(3, "this local rank", 10, 10)), "hang");
  CHECK_VERDICT(trace_log(dump_signal(3, " rank 0", 10, 10)), "hang");
}

BOOST_AUTO_TEST_CASE(a_desync_report_speaks_for_every_member) {
  const std::string start = "\t - [0] Timeout at collective: ALLREDUCE, #9\n";
  const std::string behind =
      start +
      "\t     [2] finished collective #8, but didn't join collective #9 (count from 1)\n"
      "\t   #9 started ranks:\n\t     [0, 1, 3] started ALLREDUCE\n";
  CHECK_VERDICT(trace_log(world_timeout(0) + behind), "hang 2");
  CHECK_VERDICT(trace_log(start + "\t   #9 started ranks:\n\t     [0, 1, 2] started ALLREDUCE\n"
                                  "\t     [3] started BROADCAST\n"),
                "mismatch 3");
  CHECK_VERDICT(
      trace_log(start + " - To our best knowledge, ranks [5, 6] are the lagging ranks that "
                        "caused this timeout. They never joined any collectives\n"),
      "hang 5 6");
  const std::string first = in_group(0, 9, "ID 2 PG GUID 7 Rank 0");
  CHECK_VERDICT(trace_log(first + behind), "hang");
  CHECK_VERDICT(trace_log(first + behind + in_group(8, 9, "ID 2 PG GUID 7 Rank 1")), "hang 16");
}

BOOST_AUTO_TEST_CASE(a_monitored_barrier_names_members_of_its_group) {
  const std::string failed =
      "RuntimeError: [Rank 0]: Ranks 2, 3 failed to pass monitoredBarrier in 10 ms";
  const std::string reached =
      "RuntimeError: Rank 1 successfully reached monitoredBarrier, but received errors while "
      "waiting for send/recv from rank 0.";
  CHECK_VERDICT(trace_log(raises(1, reached) + raises(0, failed)), "hang 2 3");
  CHECK_VERDICT(trace_log(raises(5, reached) + raises(4, failed)), "hang 6 7");
  CHECK_VERDICT(trace_log(raises(4, failed)), "hang");
  CHECK_VERDICT(trace_log(raises(1, reached)), "hang");
}

BOOST_AUTO_TEST_CASE(a_wait_for_a_communicators_id_is_for_the_rank_that_makes_it) {
  const auto waits = [](int rank, int member, const std::string& key = "0") {
    return raises(
        rank, text("torch.distributed.DistBackendError: [{}] is setting up NCCL "
                   "communicator and retrieving ncclUniqueId from [0] via c10d key-value "
                   "store by key '{}', but store->get('{}') got error: wait timeout after 600000ms",
                   member, key, key));
  };
  CHECK_VERDICT(trace_log(waits(1, 1) + waits(2, 2)), "hang 0");
  CHECK_VERDICT(trace_log(waits(5, 1) + waits(6, 2)), "hang 4");
  CHECK_VERDICT(trace_log(waits(3, 3, "2:3")), "hang 2");
  CHECK_VERDICT(trace_log(waits(1, 1) + world_timeout(0)), "hang");
}

BOOST_AUTO_TEST_CASE(a_rendezvous_that_times_out_is_no_crash_of_those_that_came) {
  for (const char* error : {"torch.distributed.DistStoreError: Timed out after 901 seconds waiting "
                            "for clients. 7/8 clients joined.",
                            "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError"}) {
    const Result result = trace_log(traceback("", error) + torchrun_end(0, 1));
    CHECK_VERDICT(result, "hang");
    BOOST_TEST(cause_in(result).cause == "rendezvous");
  }
}

BOOST_AUTO_TEST_CASE(fingerprints_differ_in_more_than_a_calls_terms) {
  for (const auto& [number, shape] : {std::pair(4, "[3, 2]"), {5, "[2, 3]"}}) {
    const std::string odd = fingerprint(1, number, shape);
    const std::string first = unlike(0, fingerprint(0, 4, "[2, 3]"), odd);
    CHECK_VERDICT(trace_log(first + unlike(2, fingerprint(2, 4, "[2, 3]"), odd)), "mismatch 1");
    CHECK_VERDICT(trace_log(first), "mismatch");
    CHECK_VERDICT(trace_log(unlike(8, fingerprint(0, 4, "[2, 3]"), odd) +
                            unlike(12, fingerprint(2, 4, "[2, 3]"), odd)),
                  "mismatch 10");
  }
}

BOOST_AUTO_TEST_CASE(logged_fingerprints_are_compared_only_if_they_are_of_one_group) {
  const auto runs = [](int member, int number, const std::string& op) {
    return text("[Rank {}] Running collective: CollectiveFingerPrint(SequenceNumber={}OpType={})\n",
                member, number, op);
  };
  const std::string most = runs(0, 7, "BARRIER") + runs(1, 7, "BARRIER");
  CHECK_VERDICT(trace_log(most + runs(2, 7, "ALLTOALL")), "mismatch 2");
  CHECK_VERDICT(trace_log(most + runs(2, 6, "ALLTOALL")), "inconclusive");
  CHECK_VERDICT(trace_log(most + runs(2, 7, "BARRIER") + runs(0, 7, "ALLTOALL")), "inconclusive");
}

BOOST_AUTO_TEST_SUITE_END()
