#include "core/comm/player.hpp"

#include <algorithm>
#include <deque>
#include <map>

namespace shardcheck {
namespace {

class Player {
 public:
  Player(const Histories& histories, const PlayRules& rules)
      : histories_(histories), rules_(rules), place_of_rank_(histories.rank_count, left_out) {
    ranks_.reserve(histories.ranks.size());
    for (const RankHistory& own : histories.ranks) {
      place_of_rank_[own.rank] = int(ranks_.size());
      ranks_.push_back({.own = &own, .history = &histories.distinct[own.history]});
    }
    for (size_t group = 0; group < histories.groups.size(); ++group) note_members(int(group));
  }

  PlayOutcome run() {
    for (RankState& rank : ranks_) make_ready(rank);
    for (; !ready_.empty() && !mismatch_; ready_.pop_front()) advance(*ready_.front());
    const bool is_stuck = std::ranges::any_of(ranks_, [](const RankState& rank) {
      return rank.unfinished > 0 || rank.history->ending == Ending::halted;
    });
    return {.trace = trace(), .mismatch = mismatch_, .is_stuck = is_stuck};
  }

 private:
  static constexpr int left_out = -1;
  static constexpr int no_call = -1;

  struct MadeCall {
    const Start* start;
    int64_t sequence = 0;
    int64_t moment = 0;
    int batch = 0;
    int after =
        no_call;  // The call of an ordered group that must finish first, as a Wait names it.
    bool is_finished = false;
  };

  // The calls that a rank has handed to one stream, as places in its `calls`.
  struct Stream {
    std::vector<int> calls;
    size_t first_unfinished = 0;
    size_t first_unstarted = 0;
  };

  // A cut-short rank leaves a group once none of its known calls could hold up its next one there.
  struct Departure {
    std::vector<Membership> places = {};  // Two, in a channel to itself.
    int unstarted = 0;
    bool is_done = false;
  };

  struct RankState {
    const RankHistory* own;
    const History* history;
    size_t next_event = 0;
    std::vector<MadeCall> calls = {};
    std::vector<Stream> streams = {};
    int forgotten = 0;  // Finished calls that came before `calls`.
    int batches = 0;
    int unstarted = 0;
    int unfinished = 0;
    int last_ordered = no_call;
    bool is_ready = false;
    // If it is cut short, by group. That includes the groups in which it makes no call.
    std::map<int, Departure> departures = {};

    bool has_finished(int call) const {
      return call < forgotten || calls[call - forgotten].is_finished;
    }
  };

  RankState& state_of(int rank) { return ranks_[place_of_rank_[rank]]; }

  void note_members(int group) {
    const std::vector<int>& members = histories_.groups[group].ranks;
    for (int index = 0; index < int(members.size()); ++index) {
      const Membership member{group, index, int(members.size())};
      if (place_of_rank_[members[index]] == left_out) {
        pairing_.depart(member);
      } else if (RankState& rank = state_of(members[index]);
                 rank.history->ending == Ending::cut_short) {
        rank.departures[group].places.push_back(member);
      }
    }
  }

  void advance(RankState& rank) {
    rank.is_ready = false;
    start_what_can(rank);
    while (!mismatch_ && pass_waits(rank)) {
      if (rank.next_event == rank.history->events.size()) return depart(rank);
      make_batch(rank);
      start_what_can(rank);
      if (rules_.takes_turns) return wake(rank);
    }
  }

  // Moves past the waits for calls that have finished. Returns whether none is left to block it.
  bool pass_waits(RankState& rank) const {
    for (const auto& events = rank.history->events; rank.next_event < events.size();
         ++rank.next_event) {
      const Wait* wait = std::get_if<Wait>(&events[rank.next_event]);
      if (!wait) break;
      if (!rank.has_finished(wait->call)) return false;
      if (rules_.listener) rules_.listener->passed(rank.own->rank, rank.next_event);
    }
    return true;
  }

  void make_ready(RankState& rank) {
    rank.is_ready = true;
    ready_.push_back(&rank);
  }

  // A rank that takes turns gets its next one only when it can use it.
  void wake(RankState& rank) {
    if (!rules_.takes_turns || (!rank.is_ready && (rank.unstarted > 0 || pass_waits(rank))))
      make_ready(rank);
  }

  static void forget_calls(RankState& rank) {
    rank.forgotten += int(rank.calls.size());
    rank.calls.clear();
    for (Stream& stream : rank.streams) {
      stream.calls.clear();
      stream.first_unfinished = stream.first_unstarted = 0;
    }
  }

  void make_batch(RankState& rank) {
    if (!rules_.keeps_finished_calls && rank.unfinished == 0) forget_calls(rank);
    const int ordered_before = rank.last_ordered;
    for (bool has_more = true; has_more;) {
      if (rules_.listener) rules_.listener->passed(rank.own->rank, rank.next_event);
      const Start& start = std::get<Start>(rank.history->events.at(rank.next_event++));
      if (size_t(start.stream) >= rank.streams.size()) rank.streams.resize(start.stream + 1);
      rank.streams[start.stream].calls.push_back(int(rank.calls.size()));
      const Membership& member = rank.own->memberships[start.group];
      const bool is_ordered = histories_.groups[member.group].is_ordered;
      if (is_ordered) rank.last_ordered = rank.forgotten + int(rank.calls.size());
      if (!rank.departures.empty()) ++rank.departures[member.group].unstarted;
      rank.calls.push_back({.start = &start,
                            .sequence = pairing_.next_sequence(member),
                            .moment = ++moments_,
                            .batch = rank.batches,
                            .after = is_ordered ? ordered_before : no_call});
      ++rank.unstarted;
      ++rank.unfinished;
      has_more = start.batched_with_next;
    }
    ++rank.batches;
  }

  void start_what_can(RankState& rank) {
    if (rank.unstarted == 0) return;
    for (Stream& stream : rank.streams) {
      const auto call_at = [&](size_t place) -> MadeCall& {
        return rank.calls[stream.calls[place]];
      };
      const size_t first = stream.first_unstarted;
      while (stream.first_unfinished < first && call_at(stream.first_unfinished).is_finished)
        ++stream.first_unfinished;
      size_t& end = stream.first_unstarted;
      while (end < stream.calls.size() &&
             (rules_.ordering == Ordering::free ||
              (call_at(end).batch == call_at(stream.first_unfinished).batch &&
               rank.has_finished(call_at(end).after))))
        ++end;
      rank.unstarted -= int(end - first);
      for (size_t place = first; place < end && !mismatch_; ++place)
        start_call(rank, stream.calls[place]);
    }
  }

  void start_call(RankState& rank, int number) {
    const MadeCall& call = rank.calls[number];
    const Membership& member = rank.own->memberships[call.start->group];
    if (!rank.departures.empty()) --rank.departures[member.group].unstarted;
    const std::span<Arrival> matching =
        pairing_.arrive(member, call.sequence,
                        {.rank = rank.own->rank,
                         .index = member.index,
                         .call = number,
                         .terms = &histories_.terms[call.start->terms]});
    if (matching.empty()) return;
    if (rules_.takes_turns || rules_.stops_at_mismatch)
      std::ranges::sort(matching, {}, &Arrival::index);
    if (rules_.stops_at_mismatch && int(matching.size()) == member.group_size) {
      if (const std::optional<Disagreement> disagreement = find_disagreement(matching)) {
        mismatch_ = {member.group, call.sequence, *disagreement};
        return;
      }
    }
    finish(matching);
  }

  void tell_listener(std::span<const Arrival> matching) {
    SmallVector<Arrival> numbered(matching.begin(), matching.end());
    for (Arrival& arrival : numbered) arrival.call += state_of(arrival.rank).forgotten;
    rules_.listener->met({numbered.data(), numbered.size()});
  }

  void finish(std::span<const Arrival> matching) {
    if (rules_.listener) tell_listener(matching);
    for (const Arrival& arrival : matching) {
      RankState& rank = state_of(arrival.rank);
      rank.calls[arrival.call].is_finished = true;
      --rank.unfinished;
      wake(rank);
    }
  }

  void depart(RankState& rank) {
    for (auto& [group, departure] : rank.departures) {
      if (departure.is_done || departure.unstarted > 0) continue;
      if (histories_.groups[group].is_ordered && !rank.has_finished(rank.last_ordered)) continue;
      departure.is_done = true;
      for (const Membership& member : departure.places) {
        for (const std::vector<Arrival>& matching : pairing_.depart(member)) finish(matching);
      }
    }
  }

  static bool has_departed(const RankState& rank, int group) {
    const auto departure = rank.departures.find(group);
    return departure != rank.departures.end() && departure->second.is_done;
  }

  Trace trace() const {
    Trace trace{.rank_count = histories_.rank_count, .terms = histories_.terms};
    // For each group, where each member's calls go.
    std::vector<std::vector<size_t>> places;
    for (const CallGroup& from : histories_.groups) {
      const auto number = int(trace.groups.size());
      TracedGroup& group = trace.groups.emplace_back(TracedGroup{
          .name = from.name, .axis = from.axis, .is_channel = from.is_channel, .role = from.role});
      std::vector<size_t>& of_member = places.emplace_back();
      for (const int rank : from.ranks) {
        of_member.push_back(group.members.size());
        if (const int place = place_of_rank_[rank]; place == left_out) {
          group.absent.push_back(rank);
        } else {
          group.members.push_back(
              {.rank = rank, .ends_early = has_departed(ranks_[place], number)});
        }
      }
    }
    for (const RankState& rank : ranks_) {
      trace.ranks_seen.push_back(rank.own->rank);
      for (const MadeCall& call : rank.calls) {
        if (call.is_finished && !rules_.keeps_finished_calls) continue;
        const Membership& member = rank.own->memberships[call.start->group];
        trace.groups[member.group].members[places[member.group][member.index]].calls.push_back(
            {.sequence = call.sequence,
             .moment = call.moment,
             .position = call.batch,
             .terms = call.start->terms,
             .line = call.start->line,
             .state = call.is_finished ? CallState::finished : CallState::queued});
      }
    }
    return trace;
  }

  const Histories& histories_;
  PlayRules rules_;
  std::vector<int> place_of_rank_;
  std::vector<RankState> ranks_;
  std::deque<RankState*> ready_;
  Pairing pairing_;
  int64_t moments_ = 0;
  std::optional<Mismatch> mismatch_;
};

}  // namespace

PlayOutcome play(const Histories& histories, const PlayRules& rules) {
  return Player(histories, rules).run();
}

}  // namespace shardcheck
