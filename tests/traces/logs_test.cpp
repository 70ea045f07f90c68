#include <boost/test/unit_test.hpp>

#include "tests/traces/jobs.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

namespace {

std::string header(int rank) {
  return text("node{}:{}:{} [{}] NCCL INFO ", rank / 4, 100 + rank, 200 + rank, rank % 4);
}

struct Logged {
  int op_count = 0;
  std::string name = "AllReduce";
  int count = 64;
  int size = 4;
  int root = 0;
  int op = 0;
  int comm = 0;
};

std::string bare_call(int rank, const Logged& call) {
  return text(
      "{}: opCount {:x} sendbuff 0x7f00 recvbuff (nil) count {} datatype 7 op {} root {} "
      "comm 0x5{}{:02} [nranks={}] stream 0x6{}\n",
      call.name, call.op_count, call.count, call.op, call.root, call.comm, rank, call.size, rank);
}

std::string call(int rank, const Logged& logged) { return header(rank) + bare_call(rank, logged); }

std::string init(int rank, int size = 4) {
  const std::string fields = text(
      "ncclCommInitRank comm 0x50{0:02} rank {0} nranks {1} cudaDev {2} nvmlDev {2} busId 1000 "
      "commId 0xabc - Init ",
      rank, size, rank % 4);
  return header(rank) + fields + "START\n" + header(rank) + fields + "COMPLETE\n";
}

std::string split(int rank, int comm, int index, int colour) {
  return header(rank) +
         text(
             "ncclCommSplit comm 0x5{0}{1:02} rank {2} nranks 2 cudaDev {1} nvmlDev {1} busId 1 "
             "parent 0x50{1:02} splitCount {0} color {3} key 0- Init COMPLETE\n",
             comm, rank, index, colour);
}

template <class Lines>
std::string on_ranks(int count, const Lines& lines) {
  std::string log;
  for (int rank = 0; rank < count; ++rank) log += lines(rank);
  return log;
}

std::string timeout(int rank, int sequence, const std::string& op = "ALLREDUCE", int count = 96,
                    int group_rank = -1) {
  return text(
      "[rank{0}]:[E101 00:00:00.1 ProcessGroupNCCL.cpp:616] [Rank {4}] Watchdog caught collective "
      "operation timeout: WorkNCCL(SeqNum={1}, OpType={2}, NumelIn={3}, NumelOut={3}, "
      "Timeout(ms)=600000) ran for 600020 milliseconds before timing out.\n",
      rank, sequence, op, count, group_rank < 0 ? rank : group_rank);
}

std::string in_group(int rank, int sequence, const std::string& tag) {
  return text(
      "[rank{0}]:[E101 00:00:00.2 ProcessGroupNCCL.cpp:1785] [PG {2}] Exception (either an error "
      "or "
      "timeout) detected by watchdog at work: {1}, last enqueued NCCL work: {1}, last completed "
      "NCCL work: {3}.\n",
      rank, sequence, tag, sequence - 1);
}

std::string world_timeout(int rank) {
  return timeout(rank, 9) + in_group(rank, 9, text("ID 0 PG GUID 0(default_pg) Rank {}", rank));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(nccl_logs)

BOOST_AUTO_TEST_CASE(from_init_calls_are_counted_though_op_count_stays_zero) {
  const auto job = [](int odd, const Logged& wrong) {
    return on_ranks(8, [&](int rank) {
      return init(rank, 8) +
             call(rank, {.op_count = 0, .name = "Broadcast", .count = 5, .size = 8}) +
             call(rank, rank == odd
                            ? wrong
                            : Logged{.op_count = 0, .name = "Reduce", .count = 64, .size = 8});
    });
  };
  CHECK_VERDICT(trace_log(job(-1, {})), "pass");
  CHECK_VERDICT(
      trace_log(job(6, {.op_count = 0, .name = "Reduce", .count = 64, .size = 8, .root = 1})),
      "mismatch 6");
  CHECK_VERDICT(
      trace_log(
          job(0, {.op_count = 0, .name = "Reduce", .count = 64, .size = 8, .root = 0, .op = 2})),
      "mismatch 0");
  CHECK_VERDICT(trace_log(job(5, {.op_count = 0, .name = "AllReduce", .count = 64, .size = 8})),
                "mismatch 5");
}

BOOST_AUTO_TEST_CASE(a_fragment_is_aligned_by_op_count_only_where_that_rises) {
  const auto window = [](int scale, int odd) {
    return on_ranks(4, [&](int rank) {
      std::string lines;
      for (int i = 9 + rank; i < 17; ++i)
        lines += call(rank, {i * scale, "AllGather", i + (rank == odd && i == 15 ? 100 : 0)});
      return lines;
    });
  };
  CHECK_VERDICT(trace_log(window(1, -1)), "pass");
  CHECK_CONTAINS(words_of(trace_log(window(1, -1))), "a guess");
  CHECK_VERDICT(trace_log(on_ranks(4, [](int rank) { return init(rank); }) + window(1, -1)),
                "pass");
  CHECK_VERDICT(trace_log(window(1, 2)), "mismatch 2");
  CHECK_VERDICT(trace_log(window(0, -1)), "inconclusive");
}

BOOST_AUTO_TEST_CASE(a_rank_that_falls_behind_hangs_the_job_only_if_all_members_show) {
  const auto job = [](int ranks) {
    return on_ranks(ranks,
                    [](int rank) { return call(rank, {7}) + (rank == 1 ? "" : call(rank, {8})); });
  };
  CHECK_VERDICT(trace_log(job(4)), "hang 1");
  CHECK_VERDICT(trace_log(job(3)), "inconclusive");
}

BOOST_AUTO_TEST_CASE(prefixes_and_colours_change_nothing) {
  for (const char* prefix : {"[default0]:", "[1,3]<stdout>:", " 3: ", "out.log:", "[rank0]:",
                             "\x1b[36m(Worker pid=615, ip=10.0.0.1)\x1b[0m ", "{'loss': 2.5}",
                             " 10%|#  | 1/10 [00:01<00:09,  1.0it/s]", "2025-01-01T10:11:12.5Z "}) {
    CHECK_VERDICT(
        trace_log(on_ranks(
            4,
            [&](int rank) {
              return prefix + call(rank, {3}) + call(rank, {4, "AllReduce", rank == 2 ? 1 : 64});
            })),
        "mismatch 2");
  }
}

BOOST_AUTO_TEST_CASE(a_torn_line_does_not_shift_the_calls_after_it) {
  const auto job = [](const std::string& middle_of_ranks_0_and_1) {
    return on_ranks(2,
                    [](int rank) {
                      return init(rank, 2) +
                             call(rank, {.op_count = 0, .name = "Reduce", .count = 1, .size = 2});
                    }) +
           middle_of_ranks_0_and_1 + on_ranks(2, [](int rank) {
             return call(rank, {.op_count = 0, .name = "AllGather", .count = 3, .size = 2});
           });
  };
  const Logged middle{.op_count = 0, .name = "AllReduce", .count = 2, .size = 2};
  CHECK_VERDICT(trace_log(job(header(0) + header(1) + bare_call(1, middle) + bare_call(0, middle))),
                "pass");
  CHECK_VERDICT(trace_log(job(header(0) + header(1) + bare_call(0, middle) + bare_call(1, middle))),
                "pass");
  CHECK_VERDICT(trace_log(job(call(0, middle).substr(0, 70) + "\n" + call(1, middle))),
                "inconclusive");
  CHECK_VERDICT(trace_log(job(call(0, middle) + "...\n")), "inconclusive");
}

BOOST_AUTO_TEST_CASE(split_communicators_are_joined_by_parent_and_colour) {
  const auto job = [](bool rank_3_stops) {
    return on_ranks(4, [&](int rank) {
      std::string lines =
          init(rank) + split(rank, 1, rank % 2, rank / 2) + split(rank, 2, rank / 2, rank % 2);
      if (rank == 3 && rank_3_stops) return lines;
      lines += call(rank, {.op_count = 0,
                           .name = "AllReduce",
                           .count = 10 + rank / 2,
                           .size = 2,
                           .root = 0,
                           .op = 0,
                           .comm = 1});
      if (rank == 2 && rank_3_stops) return lines;
      return lines + call(rank, {.op_count = 0,
                                 .name = "AllReduce",
                                 .count = 20 + rank % 2,
                                 .size = 2,
                                 .root = 0,
                                 .op = 0,
                                 .comm = 2});
    });
  };
  CHECK_VERDICT(trace_log(job(false)), "pass");
  CHECK_VERDICT(trace_log(job(true)), "hang 3");
}

BOOST_AUTO_TEST_CASE(without_init_groups_of_one_size_are_not_guessed_at) {
  CHECK_VERDICT(trace_log(on_ranks(
                    4,
                    [](int rank) {
                      return call(
                          rank, {.op_count = 5, .name = "AllReduce", .count = rank / 2, .size = 2});
                    })),
                "inconclusive");
}

BOOST_AUTO_TEST_CASE(two_communicators_of_all_ranks_pass_if_their_calls_pair_up_and_never_fail) {
  const auto job = [](int odd) {
    return on_ranks(2, [&](int rank) {
      return call(rank, {.op_count = 5, .name = "AllReduce", .count = 8, .size = 2}) +
             call(rank, {.op_count = 5,
                         .name = "AllGather",
                         .count = rank == odd ? 3 : 4,
                         .size = 2,
                         .root = 0,
                         .op = 0,
                         .comm = 1});
    });
  };
  CHECK_VERDICT(trace_log(job(-1)), "pass");
  CHECK_VERDICT(trace_log(job(1)), "inconclusive");
}

BOOST_AUTO_TEST_CASE(the_kth_send_matches_the_kth_receive) {
  const std::string start =
      init(0, 2) + init(1, 2) +
      call(0, {.op_count = 0, .name = "Send", .count = 8, .size = 2, .root = 1});
  CHECK_VERDICT(
      trace_log(start + call(1, {.op_count = 0, .name = "Recv", .count = 8, .size = 2, .root = 0})),
      "pass");
  CHECK_VERDICT(
      trace_log(start + call(1, {.op_count = 0, .name = "Recv", .count = 9, .size = 2, .root = 0})),
      "mismatch");
  CHECK_VERDICT(trace_log(start), "hang 1");
  CHECK_VERDICT(
      trace_log(start + call(1, {.op_count = 0, .name = "Send", .count = 8, .size = 2, .root = 0})),
      "hang 0 1");
}

BOOST_AUTO_TEST_CASE(a_log_with_nothing_to_match_is_inconclusive) {
  CHECK_VERDICT(trace_log(""), "inconclusive");
  CHECK_VERDICT(trace_log("epoch 1: loss 2.3\n"), "inconclusive");
  CHECK_VERDICT(trace_log(on_ranks(4, [](int rank) { return init(rank); })), "inconclusive");
  CHECK_VERDICT(trace_log(on_ranks(4, [](int rank) { return call(rank, {3}); }) +
                          "node0:100:200 [0] misc/socket.cc:50 NCCL WARN Connection closed\n"),
                "inconclusive");
}

BOOST_AUTO_TEST_SUITE_END()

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
  CHECK_VERDICT(trace_log(healthy + torn), "inconclusive");
}

BOOST_AUTO_TEST_SUITE_END()
