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
  int dtype = 7;  // float32
  int stream = 0;
};

std::string bare_call(int rank, const Logged& call) {
  return text(
      "{}: opCount {:x} sendbuff 0x7f00 recvbuff (nil) count {} datatype {} op {} root {} "
      "comm 0x5{}{:02} [nranks={}] stream 0x6{}{}\n",
      call.name, call.op_count, call.count, call.dtype, call.op, call.root, call.comm, rank,
      call.size, call.stream, rank);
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

// The whole log of two ranks, each of which makes `calls(rank)`.
template <class Calls>
std::string log_of_pair(const Calls& calls) {
  return on_ranks(2, [&](int rank) {
    std::string lines = init(rank, 2) + split(rank, 1, rank, 0);
    for (Logged logged : calls(rank)) {
      logged.size = 2;
      lines += call(rank, logged);
    }
    return lines;
  });
}

using Calls = std::vector<Logged>;

std::string replaced(const std::string& whole, char from, const std::string& to) {
  return join(shardcheck::split(whole, from), to);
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

BOOST_AUTO_TEST_CASE(sends_that_are_launched_before_their_receives_wait_for_each_other) {
  const auto job = [](int count, int second_launch, int second_stream = 0) {
    return trace_log(log_of_pair([&](int rank) {
      return Calls{{.name = "Send", .count = count, .root = 1 - rank},
                   {.op_count = second_launch,
                    .name = "Recv",
                    .count = count,
                    .root = 1 - rank,
                    .stream = second_stream}};
    }));
  };
  CHECK_VERDICT(job(1 << 26, 1), "hang 0 1");
  CHECK_VERDICT(job(1 << 26, 1, 1), "hang 0 1");
  CHECK_VERDICT(job(1 << 26, 0), "pass");
  CHECK_VERDICT(job(4, 1), "inconclusive");

  const auto ring = [](int first_to_receive) {
    return trace_log(on_ranks(3, [&](int rank) {
      Logged first{.name = "Send", .count = 1 << 26, .size = 3, .root = (rank + 1) % 3};
      Logged second{.name = "Recv", .count = 1 << 26, .size = 3, .root = (rank + 2) % 3};
      if (rank == first_to_receive) std::swap(first, second);
      second.op_count = 1;
      return init(rank, 3) + call(rank, first) + call(rank, second);
    }));
  };
  CHECK_VERDICT(ring(-1), "hang 0 1 2");
  CHECK_VERDICT(ring(1), "pass");
}

BOOST_AUTO_TEST_CASE(communicators_in_crossed_order_hang_on_one_stream_and_may_on_two) {
  const auto job = [](bool is_crossed, int second_stream) {
    return trace_log(log_of_pair([&](int rank) {
      Calls calls{{.comm = 0}, {.comm = 1, .stream = second_stream}};
      if (is_crossed && rank == 1) std::swap(calls[0], calls[1]);
      return calls;
    }));
  };
  CHECK_VERDICT(job(false, 0), "pass");
  CHECK_VERDICT(job(false, 1), "pass");
  CHECK_VERDICT(job(true, 0), "hang 0 1");
  CHECK_VERDICT(job(true, 1), "inconclusive");
}

BOOST_AUTO_TEST_CASE(a_receive_from_oneself_needs_its_send) {
  const auto job = [](const Calls& own) {
    return trace_log(log_of_pair([&](int rank) {
      Calls calls{{}};
      if (rank == 1) calls.insert(calls.end(), own.begin(), own.end());
      return calls;
    }));
  };
  const Logged receive{.op_count = 1, .name = "Recv", .root = 1};
  CHECK_VERDICT(job({receive}), "hang 1");
  CHECK_VERDICT(job({{.op_count = 1, .name = "Send", .root = 1}, receive}), "pass");
  CHECK_VERDICT(job({{.op_count = 1, .name = "Send", .count = 3, .root = 1}, receive}), "mismatch");
}

BOOST_AUTO_TEST_CASE(a_pre_multiplied_sum_has_any_number_and_is_no_sum) {
  const auto job = [](int first_op) {
    return trace_log(
        log_of_pair([&](int rank) { return Calls{{.op = rank == 0 ? first_op : 90210}}; }));
  };
  CHECK_VERDICT(job(1234567), "pass");
  CHECK_VERDICT(job(0), "mismatch");
}

BOOST_AUTO_TEST_CASE(op_counts_that_rise_only_at_the_edges_of_nodes_blame_nobody) {
  // Calls `first` to 11, of which every `period`th is large, and so uses the network on all ranks.
  const auto calls = [](int first, int period, int odd = -1) {
    return on_ranks(8, [&](int rank) {
      const bool is_edge = rank % 4 == 0 || rank % 4 == 3;
      std::string lines;
      for (int i = 0, op_count = 0; i < 12; ++i) {
        const bool is_large = i % period == period - 1 || (period == 6 && i > 5);
        if (i >= first)
          lines += call(rank, {op_count, "AllReduce", rank == odd && i == 9 ? 1 : 10 + i, 8});
        if (is_edge || is_large) ++op_count;
      }
      return lines;
    });
  };
  const std::string inits = on_ranks(8, [](int rank) { return init(rank, 8); });
  for (const int period : {3, 6, 100}) {
    CHECK_VERDICT(trace_log(inits + calls(0, period)), "pass");
    CHECK_VERDICT(trace_log(inits + calls(0, period, 5)), "mismatch 5");
    for (const int first : {0, 4, 7}) {
      BOOST_TEST_INFO(text("period {}, from call {}", period, first));
      BOOST_TEST(trace_log(calls(first, period)).verdict.findings.empty());
    }
    const std::string torn = call(1, {9, "AllReduce", 1, 8}).substr(0, 70) + "\n";
    CHECK_VERDICT(trace_log(text("{}{}{}", inits, calls(0, period), torn)), "inconclusive");
  }
}

BOOST_AUTO_TEST_CASE(a_rank_that_falls_behind_on_two_nodes_is_still_found_by_op_count) {
  CHECK_VERDICT(
      trace_log(on_ranks(8,
                         [](int rank) {
                           return call(rank, {.op_count = 7, .size = 8}) +
                                  (rank == 6 ? "" : call(rank, {.op_count = 8, .size = 8}));
                         })),
      "hang 6");
}

BOOST_AUTO_TEST_CASE(a_log_that_ends_anywhere_within_an_extra_call_does_not_pass) {
  const std::string healthy = log_of_pair([](int) { return Calls{{}}; });
  const std::string extra = call(0, {.op_count = 1, .size = 2});
  CHECK_VERDICT(trace_log(healthy), "pass");
  CHECK_VERDICT(trace_log(healthy + header(0) + "Connected all rings"), "pass");
  for (size_t length = std::string("node0:").size(); length < extra.size(); ++length) {
    BOOST_TEST_INFO(extra.substr(0, length));
    BOOST_TEST(verdict_of(trace_log(healthy + extra.substr(0, length))) != "pass");
  }
  CHECK_VERDICT(trace_log(healthy + extra.substr(extra.find("sendbuff"))), "inconclusive");
  CHECK_VERDICT(trace_log(healthy + call(0, {.name = "PutSignal", .size = 2})), "inconclusive");
}

BOOST_AUTO_TEST_CASE(folded_lines_blame_nobody_for_a_call_that_is_not_shown) {
  const auto fold = [](const std::string& line) {
    return replaced(line, '\n', " [repeated 3x across cluster]\n");
  };
  const std::string start = on_ranks(4, [](int rank) { return init(rank) + call(rank, {}); });
  const std::string last = on_ranks(4, [](int rank) { return call(rank, {0, "AllGather"}); });
  CHECK_VERDICT(trace_log(start + fold(call(2, {1}))), "inconclusive");
  CHECK_VERDICT(trace_log(start + call(0, {}) + last + fold(call(2, {}))), "inconclusive");
  CHECK_CONTAINS(words_of(trace_log(start + fold(call(2, {1})))), "RAY_DEDUP_LOGS=0");
  CHECK_VERDICT(trace_log(start + call(0, {}) + "[120 lines omitted]\n" + last), "inconclusive");
  const std::string next = on_ranks(4, [](int rank) { return call(rank, {2}); });
  CHECK_VERDICT(trace_log(start + call(0, {1}) + "...\n" + next), "inconclusive");
  CHECK_VERDICT(trace_log(start + fold("loss 2.5\n")), "pass");
}

BOOST_AUTO_TEST_CASE(the_parts_of_a_rotated_log_are_read_oldest_first) {
  for (const int rise : {0, 1}) {
    const auto step = [&](int rank, int i) {
      return call(rank, {i * rise, "AllReduce", 10 + i, 2});
    };
    const std::string oldest = init(0, 2) + init(1, 2) + step(0, 0) + step(1, 0) + step(0, 1);
    const std::string middle = step(1, 1) + step(1, 2);
    const std::string newest = step(0, 2) + step(0, 3) + step(1, 3);
    for (const auto& [first, second] : {std::pair("job.log.2", "job.log.1"),
                                        {"job.2.log", "job.1.log"},
                                        {"job.log-20250101", "job.log-20250102"},
                                        {"job.log.2025-01-31", "job.log.2025-02-01"}}) {
      CHECK_VERDICT(trace_files({{first, oldest}, {second, middle}, {"job.log", newest}}), "pass");
      CHECK_VERDICT(
          trace_files({{first, oldest}, {second, middle}, {"job.log", newest + step(0, 4)}}),
          "hang 1");
    }
    CHECK_VERDICT(trace_files({{"job.log.2", oldest}, {"job.log", newest}}), "inconclusive");
    CHECK_VERDICT(trace_files({{"b", oldest}, {"a", middle + newest}}), "inconclusive");
  }
}

BOOST_AUTO_TEST_CASE(a_carriage_return_ends_a_line) {
  const auto job = [](int odd_count) {
    // The fault is over a MiB before the end.
    return log_of_pair([&](int rank) { return Calls{{.count = rank == 1 ? odd_count : 64}}; }) +
           replaced(std::string(12000, '\n'), '\n', std::string(99, '#') + "\n") +
           call(0, {.op_count = 1, .size = 2}) + call(1, {.op_count = 1, .size = 2});
  };
  for (const char* line_end : {"\r", "\r\n"}) {
    CHECK_VERDICT(trace_log(replaced(job(64), '\n', line_end)), "pass");
    CHECK_VERDICT(trace_log(replaced(job(65), '\n', line_end)), "mismatch");
  }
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

BOOST_AUTO_TEST_SUITE(logs_against_a_plan)

namespace {

// Each of two ranks makes the calls of `steps` on its 32 float32.
std::string plan_of(const std::vector<std::string>& steps) {
  std::string spec = "mesh: [tp: 2]\ndtype: float32\ninputs:\n  x: normal([8, 4])\nmodel:\n";
  for (size_t i = 0; i < steps.size(); ++i)
    spec += text("  - y{0}:\n      local:\n        - out{0}: {1}\n", i, steps[i]);
  return spec;
}

Result both_make(const Calls& calls, const std::string& spec, const std::string& banner = {}) {
  return trace_log(banner + log_of_pair([&](int) { return calls; }), spec);
}

}  // namespace

BOOST_AUTO_TEST_CASE(old_releases_count_the_bytes_of_all_gathers_and_broadcasts) {
  const std::string spec = plan_of(
      {"all_gather(x, tp, dim=0, backward=none)", "broadcast(x, tp, root=1, backward=none)"});
  const auto step = [](int bytes) {
    return Calls{{.name = "AllGather", .count = bytes, .dtype = 0},
                 {.name = "Broadcast", .count = 32 * 4, .root = 1, .dtype = 0}};
  };
  CHECK_VERDICT(both_make(step(32 * 4), spec), "pass");
  CHECK_VERDICT(both_make(step(32 * 4), spec, "NCCL version 2.21.5+cuda12.4\n"), "pass");
  CHECK_VERDICT(both_make(step(32 * 4), spec, "NCCL version 2.22.3+cuda12.4\n"), "sequence 0 1");
  CHECK_VERDICT(both_make(step(32 * 2), spec), "sequence 0 1");
  // One of another size is not start-up, though it is of integers.
  Calls late = step(32 * 4);
  late.insert(late.begin(), step(32 * 2)[0]);
  CHECK_VERDICT(both_make(late, spec), "sequence 0 1");
  late[0].count = 8;
  CHECK_VERDICT(both_make(late, spec), "pass");
}

BOOST_AUTO_TEST_CASE(an_all_to_all_may_be_logged_as_its_sends_and_receives) {
  const std::string spec = plan_of({"all_to_all(x, tp, split_dim=0, concat_dim=1)"});
  const auto parts = [](int count) {
    Calls calls;
    for (const int peer : {0, 1}) {
      for (const char* name : {"Send", "Recv"})
        calls.push_back({.name = name, .count = count, .root = peer});
    }
    return calls;
  };
  CHECK_VERDICT(both_make(parts(16), spec), "pass");
  CHECK_VERDICT(both_make({{.name = "AlltoAll", .count = 16}}, spec), "pass");
  BOOST_TEST(verdict_of(both_make(parts(32), spec)).starts_with("sequence"));
}

BOOST_AUTO_TEST_CASE(the_sum_of_one_float_may_be_a_barrier) {
  const Logged one{.count = 1};
  const Logged whole{.count = 32};
  const std::string reduce = "all_reduce(x, tp, backward=identity)";
  CHECK_VERDICT(
      both_make({one, whole, one, one, whole, {.count = 1, .dtype = 1}}, plan_of({reduce})),
      "pass");
  CHECK_VERDICT(both_make({one, one}, plan_of({reduce})), "sequence 0 1");
  CHECK_VERDICT(both_make({whole, {.count = 1, .op = 2}}, plan_of({reduce})), "sequence 0 1");
  const std::string with_loss = plan_of({reduce, "all_reduce(sum(x), tp, backward=identity)"});
  CHECK_VERDICT(both_make({one, whole, one, one, whole, one}, with_loss), "pass");
  CHECK_VERDICT(both_make({whole, whole}, with_loss), "sequence 0 1");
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
  CHECK_VERDICT(trace_log(healthy + torn), "inconclusive");
}

BOOST_AUTO_TEST_SUITE_END()
