#include "core/comm/player.hpp"

#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "core/base/text.hpp"
#include "core/comm/wait_graph.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(player)

namespace {

// Histories that are written by hand. Each call gives the number that a Wait names it by.
class HandWritten {
 public:
  explicit HandWritten(int ranks) : starts_(ranks) {
    histories.rank_count = ranks;
    histories.distinct.resize(ranks);
    for (int rank = 0; rank < ranks; ++rank) histories.ranks.push_back({rank, rank});
  }

  int all_reduce(int rank, const std::vector<int>& members, int64_t count = 4) {
    return start(rank, {members}, {.kind = Collective::all_reduce, .count = count}, 0);
  }
  int send(int rank, int to, int stream = 0) {
    return start(rank, {.ranks = {rank, to}, .is_channel = true}, {.kind = Collective::send},
                 stream);
  }
  int recv(int rank, int from, int stream = 0) {
    return start(rank, {.ranks = {from, rank}, .is_channel = true}, {.kind = Collective::recv},
                 stream);
  }
  void batch_with_next(int rank) {
    std::get<Start>(histories.distinct[rank].events.back()).batched_with_next = true;
  }
  void wait(int rank, int call) { histories.distinct[rank].events.emplace_back(Wait{call}); }

  /// Such as "0 for 1, 1 for 0"; empty if nobody waits.
  std::string waits(const PlayRules& rules = {}) const {
    const PlayOutcome outcome = play(histories, rules);
    const WaitGraph graph = find_waits(outcome.trace);
    std::vector<std::string> words;
    for (const auto& [rank, own] : graph.waits_of_rank) {
      for (const int other : graph.awaited_by(rank))
        words.push_back(text("{} for {}", rank, other));
    }
    BOOST_TEST(outcome.is_stuck == !words.empty());
    return join(words, ", ");
  }

  Histories histories;

 private:
  int start(int rank, const CallGroup& group, const CallTerms& terms, int stream) {
    std::vector<CallGroup>& groups = histories.groups;
    const auto same = std::ranges::find_if(groups, [&](const CallGroup& other) {
      return other.ranks == group.ranks && other.is_channel == group.is_channel;
    });
    const auto number = int(same - groups.begin());
    if (same == groups.end()) groups.push_back(group);
    std::vector<Membership>& memberships = histories.ranks[rank].memberships;
    const auto index = int(std::ranges::find(group.ranks, rank) - group.ranks.begin());
    memberships.push_back({number, index, int(group.ranks.size())});
    histories.distinct[rank].events.emplace_back(Start{.terms = histories.terms.number(terms),
                                                       .group = int(memberships.size()) - 1,
                                                       .stream = stream});
    return starts_[rank]++;
  }

  std::vector<int> starts_;
};

// Each of two ranks starts a send and a receive, and only then waits for them.
HandWritten swapping(bool is_batch, int stream_of_recv) {
  HandWritten job(2);
  for (const int rank : {0, 1}) {
    const int sent = job.send(rank, 1 - rank);
    if (is_batch) job.batch_with_next(rank);
    const int received = job.recv(rank, 1 - rank, stream_of_recv);
    job.wait(rank, sent);
    job.wait(rank, received);
  }
  return job;
}

}  // namespace

// These are the rules of "Point-to-point communication" and "Group Calls" in NCCL's manual.
BOOST_AUTO_TEST_CASE(a_swap_hangs_on_one_stream_unless_it_is_a_batch) {
  for (const bool takes_turns : {false, true}) {
    const PlayRules rules{.takes_turns = takes_turns, .keeps_finished_calls = !takes_turns};
    BOOST_TEST(swapping(/*is_batch=*/false, 0).waits(rules) == "0 for 1, 1 for 0");
    BOOST_TEST(swapping(/*is_batch=*/true, 0).waits(rules) == "");
    BOOST_TEST(swapping(/*is_batch=*/false, 1).waits(rules) == "");
  }
  BOOST_TEST(swapping(/*is_batch=*/false, 0).waits({.ordering = Ordering::free}) == "");
}

BOOST_AUTO_TEST_CASE(calls_that_are_queued_on_a_stream_run_without_being_awaited) {
  HandWritten job(2);
  for (const int rank : {0, 0, 0, 1, 1, 1}) job.all_reduce(rank, {0, 1});
  BOOST_TEST(job.waits() == "");
  BOOST_TEST(job.waits({.takes_turns = true, .keeps_finished_calls = false}) == "");
  job.all_reduce(1, {0, 1});
  BOOST_TEST(job.waits() == "1 for 0");
}

BOOST_AUTO_TEST_CASE(a_cycle_leaves_out_the_ranks_that_only_wait_for_it) {
  HandWritten job(3);
  for (const int rank : {0, 1}) job.wait(rank, job.all_reduce(rank, {0, 1, 2}));
  job.wait(2, job.recv(2, 1));
  BOOST_TEST(job.waits() == "0 for 2, 1 for 2, 2 for 1");
  const PlayOutcome outcome = play(job.histories, {});
  std::vector<int> ranks;
  for (const RankWait& link : find_cycle(find_waits(outcome.trace))) ranks.push_back(link.own.rank);
  BOOST_TEST(ranks == (std::vector{2, 1}));
}

BOOST_AUTO_TEST_CASE(only_a_rank_that_is_cut_short_or_left_out_is_taken_to_come) {
  HandWritten job(2);
  job.wait(0, job.all_reduce(0, {0, 1}));
  BOOST_TEST(job.waits() == "0 for 1");
  job.histories.distinct[1].ending = Ending::halted;
  BOOST_TEST(job.waits() == "0 for 1");
  job.histories.distinct[1].ending = Ending::cut_short;
  BOOST_TEST(job.waits() == "");
  job.histories.ranks.pop_back();
  BOOST_TEST(job.waits() == "");
}

BOOST_AUTO_TEST_CASE(a_halted_rank_is_stuck_even_if_nobody_waits_for_it) {
  HandWritten job(1);
  BOOST_TEST(!play(job.histories, {}).is_stuck);
  job.histories.distinct[0].ending = Ending::halted;
  BOOST_TEST(play(job.histories, {}).is_stuck);
}

BOOST_AUTO_TEST_CASE(calls_match_by_their_order_and_a_mismatch_can_end_the_play) {
  HandWritten job(3);
  for (const int rank : {0, 1, 2}) {
    for (int call = 1; call <= 3; ++call)
      job.wait(rank, job.all_reduce(rank, {0, 1, 2}, rank == 2 && call == 2 ? 5 : 4));
  }
  const PlayOutcome whole = play(job.histories, {});
  BOOST_TEST((!whole.is_stuck && !whole.mismatch));
  BOOST_TEST(whole.trace.groups[0].members[2].calls.size() == 3);

  const PlayOutcome stopped =
      play(job.histories, {.stops_at_mismatch = true, .keeps_finished_calls = false});
  BOOST_TEST_REQUIRE(stopped.mismatch.has_value());
  BOOST_TEST(stopped.mismatch->sequence == 2);
  BOOST_TEST(stopped.mismatch->disagreement.second == 2);
  BOOST_TEST(to_string(stopped.mismatch->disagreement.term) == "count");
  for (const TracedMember& member : stopped.trace.groups[0].members) {
    BOOST_TEST_REQUIRE(member.calls.size() == 1);
    BOOST_TEST(member.calls[0].sequence == 2);
  }
}

BOOST_AUTO_TEST_CASE(ranks_that_share_a_history_make_its_calls_in_their_own_groups) {
  Histories histories{
      .rank_count = 4, .distinct = {{{Start{}, Wait{0}}}, {}}, .groups = {{{0, 1}}, {{2, 3}}}};
  for (int rank = 0; rank < 4; ++rank)
    histories.ranks.push_back({rank, rank == 3 ? 1 : 0, {{rank / 2, rank % 2, 2}}});
  const PlayOutcome outcome = play(histories, {});
  const WaitGraph graph = find_waits(outcome.trace);
  BOOST_TEST(graph.waits_of_rank.size() == 1);
  BOOST_TEST(graph.awaited_by(2) == std::vector{3});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
