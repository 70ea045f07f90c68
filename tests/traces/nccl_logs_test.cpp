#include <boost/test/unit_test.hpp>

#include "tests/traces/log_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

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
      std::string lines = init(rank) + split_init(rank, 1, rank % 2, rank / 2) +
                          split_init(rank, 2, rank / 2, rank % 2);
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
