#include <boost/test/unit_test.hpp>
#include <numeric>

#include "checker/commands/trace.hpp"
#include "tests/support/program.hpp"
#include "tests/traces/jobs.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

namespace {

constexpr const char* end = "{\"event\": \"end\"}\n";

std::string call(const std::string& op, const std::string& more = {}, int count = 4) {
  return text(R"({{"event": "call", "op": "{}", "dtype": "f32", "count": {}{}{}}})", op, count,
              more.empty() ? "" : ", ", more) +
         "\n";
}

std::string transfer(const std::string& op, int peer, int id = 0) {
  return call(op, text(R"("peer": {}, "id": {})", peer, id == 0 ? "null" : std::to_string(id)));
}

std::string wait(int id) { return text(R"({{"event": "wait", "id": {}}})", id) + "\n"; }

std::string batch(const std::string& calls) {
  return "{\"event\": \"begin_batch\"}\n" + calls + "{\"event\": \"end_batch\"}\n";
}

// The events of some ranks; a record with fewer than `world` leaves the others out on purpose.
Result trace_record(const std::vector<std::string>& events, size_t world = 0) {
  const ScratchFolder folder;
  world = std::max(world, events.size());
  for (size_t rank = 0; rank < events.size(); ++rank) {
    folder.write(text("rank-{}.jsonl", rank),
                 text(R"({{"format": "shardcheck record", "version": 1, "rank": {}, "world": {}, )"
                      R"("partial": {}}})",
                      rank, world, world > events.size()) +
                     "\n" + events[rank]);
  }
  Result result;
  traces::diagnose_job(traces::read_sources({folder.path("")}), nullptr, result);
  return result;
}

template <class Events>
Result trace_ring(int size, const Events& events) {
  std::vector<std::string> all;
  all.reserve(size);
  for (int rank = 0; rank < size; ++rank)
    all.push_back(events((rank + 1) % size, (rank + size - 1) % size) + end);
  return trace_record(all);
}

// Names a group of the first `size` ranks.
std::string group(const std::string& name, int size, const char* connects = "on_first_use") {
  Shape ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return text(R"({{"event": "group", "name": "{}", "ranks": {}, "connects": "{}"}})", name, ranks,
              connects) +
         "\n";
}

std::string reduce_in(const std::string& name, int id = 0) {
  return call("all_reduce",
              text(R"("group": "{}", "id": {})", name, id == 0 ? "null" : std::to_string(id)));
}

// In the group "a".
std::string start(const std::string& op, int peer, int id) {
  return call(op, text(R"("group": "a", "peer": {}, "id": {})", peer, id));
}

std::string new_group(const char* ranks, const char* awaits = "null") {
  return text(R"({{"event": "new_group", "ranks": {}, "awaits": {}}})", ranks, awaits) + "\n";
}

}  // namespace

BOOST_AUTO_TEST_SUITE(records)

BOOST_AUTO_TEST_CASE(a_ring_hangs_unless_its_transfers_start_together) {
  const auto blocking = [](int to, int from) {
    return transfer("send", to) + transfer("recv", from);
  };
  const auto batched = [&](int to, int from) { return batch(blocking(to, from)); };
  const auto waits_between = [](int to, int from) {
    return transfer("send", to, 1) + wait(1) + transfer("recv", from, 2) + wait(2);
  };
  CHECK_VERDICT(trace_ring(3, blocking), "hang 0 1 2");
  CHECK_VERDICT(trace_ring(3, waits_between), "hang 0 1 2");
  CHECK_VERDICT(trace_ring(3, batched), "pass");
  CHECK_VERDICT(trace_ring(2, batched), "pass");
}

BOOST_AUTO_TEST_CASE(lone_transfers_with_one_peer_run_in_order_as_under_nccl) {
  const auto waits_last = [](int to, int from) {
    return transfer("send", to, 1) + transfer("recv", from, 2) + wait(1) + wait(2);
  };
  CHECK_VERDICT(trace_ring(3, waits_last), "pass");
  CHECK_VERDICT(trace_ring(2, waits_last), "hang 0 1");
  CHECK_CONTAINS(words_of(trace_ring(2, waits_last)), "gloo lets it pass");
}

BOOST_AUTO_TEST_CASE(a_call_that_is_never_awaited_still_needs_its_match) {
  const std::string own = call("all_reduce", R"("id": 1)") + end;
  CHECK_VERDICT(trace_record({own, own, own}), "pass");
  CHECK_VERDICT(trace_record({own, end, own}), "hang 1");
}

BOOST_AUTO_TEST_CASE(ranks_that_are_left_out_are_taken_to_come) {
  const std::string first = call("all_reduce") + transfer("send", 5);
  const std::string whole = first + call("barrier") + end;
  CHECK_VERDICT(trace_record({whole, whole}, 8), "pass");
  CHECK_VERDICT(trace_record({whole, first + end}, 8), "hang 1");
  CHECK_VERDICT(trace_record({whole}, 8), "inconclusive");
}

BOOST_AUTO_TEST_CASE(a_rank_that_is_cut_short_may_yet_come_unless_it_is_blocked) {
  const std::string reduces = call("all_reduce");
  CHECK_VERDICT(trace_record({reduces, ""}), "inconclusive");
  CHECK_VERDICT(trace_record({reduces, end}), "hang 1");
  CHECK_VERDICT(trace_record({reduces, transfer("recv", 0)}), "hang 0 1");
  CHECK_VERDICT(trace_record({reduces, reduces, call("all_reduce", "", 5)}), "mismatch 2");
}

BOOST_AUTO_TEST_CASE(each_part_of_an_all_to_all_must_be_what_its_receiver_expects) {
  const auto parts = [](const char* sent, const char* received) {
    return call("all_to_all", text(R"("send_counts": {}, "recv_counts": {})", sent, received)) +
           end;
  };
  CHECK_VERDICT(trace_record({parts("[1, 3]", "[1, 4]"), parts("[4, 0]", "[3, 0]")}), "pass");
  const Result swapped = trace_record({parts("[1, 3]", "[1, 3]"), parts("[4, 0]", "[4, 0]")});
  CHECK_VERDICT(swapped, "mismatch");
  CHECK_CONTAINS(words_of(swapped), "Rank 0 sends 3 elements to rank 1, which expects 4");
}

BOOST_AUTO_TEST_CASE(a_batch_that_is_cut_short_was_never_started) {
  const std::string begin = "{\"event\": \"begin_batch\"}\n";
  CHECK_VERDICT(trace_record({begin + transfer("send", 1), begin + transfer("send", 0)}),
                "inconclusive");
}

BOOST_AUTO_TEST_CASE(a_mismatch_shows_in_a_batch_that_is_cut_short) {
  const std::string begin = "{\"event\": \"begin_batch\"}\n";
  CHECK_VERDICT(
      trace_record({begin + transfer("send", 1), begin + call("recv", R"("peer": 0)", 2)}),
      "mismatch");
}

BOOST_AUTO_TEST_CASE(a_ring_of_lone_transfers_hangs_until_its_pairs_are_connected) {
  const auto ring = [](const char* connects, bool warms_up) {
    return trace_ring(3, [&](int to, int from) {
      // Rank 0 receives first, which breaks the cycle.
      const std::string send = start("send", to, 8) + wait(8);
      const std::string recv = start("recv", from, 9) + wait(9);
      const std::string warm_up = to == 1 ? recv + send : send + recv;
      return group("a", 3, connects) + (warms_up ? warm_up : "") + start("send", to, 1) +
             start("recv", from, 2) + wait(1) + wait(2);
    });
  };
  CHECK_VERDICT(ring("on_first_use", false), "hang 0 1 2");
  CHECK_CONTAINS(words_of(ring("on_first_use", false)), "first use blocks");
  CHECK_VERDICT(ring("on_first_use", true), "pass");
  CHECK_VERDICT(ring("eagerly", true), "hang 0 1 2");
}

BOOST_AUTO_TEST_CASE(a_batch_of_one_transfer_runs_on_the_groups_stream) {
  CHECK_VERDICT(trace_ring(3,
                           [](int to, int from) {
                             return group("a", 3) + batch(start("send", to, 1)) +
                                    batch(start("recv", from, 2));
                           }),
                "hang 0 1 2");
}

BOOST_AUTO_TEST_CASE(a_lone_transfer_meets_a_batched_one_only_in_an_eager_group) {
  const auto job = [](const char* connects) {
    const std::string first = group("a", 2, connects) + reduce_in("a");
    return trace_record(
        {first + start("send", 1, 1) + end, first + batch(start("recv", 0, 1)) + end});
  };
  CHECK_VERDICT(job("on_first_use"), "hang 0 1");
  CHECK_CONTAINS(words_of(job("on_first_use")), "never meet");
  CHECK_VERDICT(job("eagerly"), "pass");
}

BOOST_AUTO_TEST_CASE(a_batch_needs_every_member_only_if_it_connects_the_group) {
  const auto job = [](const std::string& first) {
    return trace_record({first + batch(start("send", 1, 1)) + end,
                         first + batch(start("recv", 0, 1)) + end, first + end});
  };
  CHECK_VERDICT(job(group("a", 3)), "hang 2");
  CHECK_VERDICT(job(group("a", 3) + reduce_in("a")), "pass");
  CHECK_VERDICT(job(group("a", 3, "eagerly")), "pass");
}

BOOST_AUTO_TEST_CASE(collectives_of_two_groups_need_one_order_also_after_their_first_use) {
  for (const char* connects : {"on_first_use", "eagerly"}) {
    const std::string first =
        group("a", 2, connects) + group("b", 2, connects) + reduce_in("a") + reduce_in("b");
    const std::string one_way = first + reduce_in("a", 1) + reduce_in("b", 2);
    const std::string crossed = first + reduce_in("b", 1) + reduce_in("a", 2);
    CHECK_VERDICT(trace_record({one_way + end, one_way + end}), "pass");
    CHECK_VERDICT(trace_record({one_way + end, crossed + end}), "hang 0 1");
    CHECK_CONTAINS(words_of(trace_record({one_way + end, crossed + end})), "fit one order");
    // Whatever running ranks do next cannot mend it.
    CHECK_VERDICT(trace_record({first + reduce_in("a", 1), first + reduce_in("b", 1)}), "hang 0 1");
  }
}

BOOST_AUTO_TEST_CASE(the_queued_calls_of_a_running_rank_still_meet_their_matches) {
  const std::string calls = group("a", 2, "eagerly") + reduce_in("a", 1) + reduce_in("a", 2);
  CHECK_VERDICT(trace_record({calls, calls + end}), "inconclusive");
  CHECK_VERDICT(trace_record({calls + end, calls}), "inconclusive");
}

BOOST_AUTO_TEST_CASE(every_rank_makes_every_group_in_one_order) {
  const std::string last = call("barrier") + end;
  const std::string both = new_group("[0, 1]") + new_group("[2]") + last;
  CHECK_VERDICT(trace_record({both, both, both}), "pass");
  CHECK_CONTAINS(words_of(trace_record({both, both, both})), "agree in 1 call");
  CHECK_VERDICT(trace_record({both, both, new_group("[2]") + last}), "mismatch 2");
  CHECK_VERDICT(trace_record({both, both, new_group("[0, 1]") + last}), "hang 2");
}

BOOST_AUTO_TEST_CASE(making_a_group_blocks_only_where_the_record_says_so) {
  const auto job = [](const char* awaits) {
    return trace_record({new_group("[0, 1]", awaits) + transfer("send", 1) + end,
                         transfer("recv", 0) + new_group("[0, 1]", awaits) + end});
  };
  CHECK_VERDICT(job("null"), "pass");
  CHECK_VERDICT(job(R"("members")"), "hang 0 1");
  CHECK_VERDICT(job(R"("all")"), "hang 0 1");
}

BOOST_AUTO_TEST_CASE(a_transfer_to_oneself_needs_its_other_half_in_the_same_batch) {
  const std::string last = call("barrier") + end;
  const std::string both = transfer("send", 0) + transfer("recv", 0);
  CHECK_VERDICT(trace_record({batch(both) + last, last}), "pass");
  CHECK_VERDICT(trace_record({both + last, last}), "hang 0");
  CHECK_CONTAINS(words_of(trace_record({transfer("recv", 0) + last, last})),
                 "rank 0 receives from itself");
}

BOOST_AUTO_TEST_CASE(a_record_with_no_call_between_ranks_does_not_pass) {
  CHECK_VERDICT(trace_record({end, end}), "inconclusive");
  CHECK_VERDICT(trace_record({call("all_reduce") + end}), "inconclusive");
}

BOOST_AUTO_TEST_CASE(a_record_with_buckets_passes_against_its_own_plan_and_no_other) {
  const ScratchFolder folder;
  const std::string spec = folder.write("buckets.yaml", R"yaml(
    mesh: [dp: 2]
    inputs: {x: "normal([4, 4])"}
    params: {a: "normal([4, 4])", b: "normal([4, 4])"}
    model: [loss: sum(x @ a @ b)]
    place: {x: {dp: shard(0)}}
    sharding: {axis: dp, level: 3, bucket: 1MiB}
    train: {optimizer: sgd(lr=0.1)}
  )yaml");
  BOOST_TEST_REQUIRE(run_program({"run", spec, "--record", folder.path("r")}).status == 0);
  BOOST_TEST(run_program({"trace", folder.path("r"), "--spec", spec}).status == 0);
  BOOST_TEST(run_program({"trace", folder.path("r"), "--spec", spec, "--set", "sharding.bucket=64"})
                 .status == 1);
}

BOOST_AUTO_TEST_SUITE_END()
