#include "core/comm/wait_graph.hpp"

#include <algorithm>
#include <limits>
#include <set>

namespace shardcheck {
namespace {

constexpr int64_t endless = std::numeric_limits<int64_t>::max();

// The sequence number after which some member is known to have made no call.
int64_t last_made_by_all(const TracedGroup& group) {
  int64_t last = endless;
  for (const TracedMember& member : group.members) {
    if (member.ends_early || (member.calls.empty() && member.begins_late)) continue;
    last = std::min(last, member.calls.empty() ? -endless : member.calls.back().sequence);
  }
  return last;
}

class WaitFinder {
 public:
  WaitFinder(const Trace& trace, WaitOrder order) {
    for (const TracedGroup& group : trace.groups) find_last_calls(group);
    for (const TracedGroup& group : trace.groups) find_first_open_calls(group);
    for (auto& [rank, calls] : blocked_in_) {
      if (order == WaitOrder::as_written)
        std::ranges::sort(calls, {}, [](const MemberCall& own) { return own.call->moment; });
      for (const MemberCall& own : calls) add_waiter(own);
    }
    for (BlockedCall& blocked : graph.blocked_calls) {
      find_awaited(blocked);
      if (order == WaitOrder::by_number) std::ranges::sort(blocked.awaited);
    }
    add_waits_for_absent_ranks();
  }

  WaitGraph graph;

 private:
  void find_last_calls(const TracedGroup& group) {
    for (const TracedMember& member : group.members) {
      if (member.calls.empty()) continue;
      MemberCall& last = graph.last_call_of_rank[member.rank];
      if (!last.call || last.call->position < member.calls.back().position)
        last = {&group, member.rank, &member.calls.back()};
    }
  }

  void find_first_open_calls(const TracedGroup& group) {
    const int64_t made_by_all = last_made_by_all(group);
    // Of those with no call in view, the one seen for longest.
    const TracedMember* quiet = nullptr;
    for (const TracedMember& member : group.members) {
      if (!member.calls.empty() || member.ends_early) continue;
      if (!quiet || member.first_moment < quiet->first_moment) quiet = &member;
    }
    for (const TracedMember& member : group.members) {
      const auto open = std::ranges::find_if(member.calls, [&](const TracedCall& call) {
        if (call.state != CallState::made) return is_unfinished(call.state);
        if (call.sequence > made_by_all) return true;
        // Clocks alone cannot tell, as non-blocking calls are made far apart.
        return quiet && &call == graph.last_call_of_rank.at(member.rank).call && quiet->lacks(call);
      });
      if (open == member.calls.end()) continue;
      std::vector<MemberCall>& first = blocked_in_[member.rank];
      if (!first.empty() && open->position < first[0].call->position) first.clear();
      if (first.empty() || open->position == first[0].call->position)
        first.push_back({&group, member.rank, &*open});
    }
  }

  void add_waiter(const MemberCall& own) {
    const auto [entry, is_new] =
        call_numbers_.try_emplace({own.group, own.call->sequence}, int(graph.blocked_calls.size()));
    if (is_new) graph.blocked_calls.push_back({own});
    graph.blocked_calls[entry->second].waiters.push_back(own.rank);
    graph.waits_of_rank[own.rank].push_back({own, entry->second});
  }

  void find_awaited(BlockedCall& blocked) const {
    const TracedCall& call = *blocked.example.call;
    for (const TracedMember& member : blocked.example.group->members) {
      const auto open = blocked_in_.find(member.rank);
      const MemberCall* first = open == blocked_in_.end() ? nullptr : open->second.data();
      bool is_awaited = false;
      if (const TracedCall* own = member.find(call.sequence)) {
        // A GPU's calls are queued long before they run, so one may sit behind a stuck one.
        is_awaited =
            first && own->state == CallState::queued && first->call->position < own->position;
      } else {
        is_awaited = member.lacks(call) || (first && first->group == blocked.example.group &&
                                            first->call->sequence < call.sequence);
      }
      if (is_awaited) blocked.awaited.push_back(member.rank);
    }
  }

  // After a timeout, gloo shows a failed call as it does a finished one. So an awaited rank may be
  // a victim too, if its last call needed an absent rank and no member has got past that call.
  void add_waits_for_absent_ranks() {
    std::set<int> awaited;
    for (const BlockedCall& blocked : graph.blocked_calls)
      awaited.insert(blocked.awaited.begin(), blocked.awaited.end());
    std::map<std::pair<const TracedGroup*, int64_t>, bool> has_held_all;
    for (const int rank : awaited) {
      const auto found = graph.last_call_of_rank.find(rank);
      if (graph.is_waiting(rank) || found == graph.last_call_of_rank.end()) continue;
      const MemberCall& last = found->second;
      if (last.call->state != CallState::made || last.group->absent.empty()) continue;
      const auto [entry, is_new] = has_held_all.try_emplace({last.group, last.call->sequence});
      if (is_new) {
        entry->second = std::ranges::all_of(last.group->members, [&](const TracedMember& member) {
          const TracedCall* own = member.find(last.call->sequence);
          return own && own == graph.last_call_of_rank.at(member.rank).call;
        });
      }
      if (entry->second) add_waiter(last);
    }
  }

  std::map<int, std::vector<MemberCall>> blocked_in_;
  std::map<std::pair<const TracedGroup*, int64_t>, int> call_numbers_;
};

}  // namespace

std::vector<int> WaitGraph::awaited_by(int rank) const {
  std::vector<int> ranks;
  const auto waits = waits_of_rank.find(rank);
  if (waits == waits_of_rank.end()) return ranks;
  for (const RankWait& wait : waits->second) {
    for (const int other : blocked_calls[wait.blocked_call].awaited) insert_sorted(ranks, other);
  }
  return ranks;
}

WaitGraph find_waits(const Trace& trace, WaitOrder order) {
  return std::move(WaitFinder(trace, order).graph);
}

std::vector<RankWait> find_cycle(const WaitGraph& graph) {
  // A depth-first search over blocked calls. Each is entered through one of its waiters.
  enum class Visit : uint8_t { not_yet, on_path, done };
  struct Frame {
    RankWait entry;
    size_t awaited = 0;
    size_t wait_of_awaited = 0;
  };
  std::vector<Visit> visits(graph.blocked_calls.size());
  for (size_t start = 0; start < graph.blocked_calls.size(); ++start) {
    if (visits[start] != Visit::not_yet) continue;
    visits[start] = Visit::on_path;
    std::vector<Frame> path{{{graph.blocked_calls[start].example, int(start)}}};
    while (!path.empty()) {
      Frame& top = path.back();
      const std::vector<int>& awaited = graph.blocked_calls[top.entry.blocked_call].awaited;
      if (top.awaited == awaited.size()) {
        visits[top.entry.blocked_call] = Visit::done;
        path.pop_back();
        continue;
      }
      const auto waits = graph.waits_of_rank.find(awaited[top.awaited]);
      if (waits == graph.waits_of_rank.end() || top.wait_of_awaited == waits->second.size()) {
        top = {top.entry, top.awaited + 1};
        continue;
      }
      const RankWait& next = waits->second[top.wait_of_awaited++];
      if (visits[next.blocked_call] == Visit::not_yet) {
        visits[next.blocked_call] = Visit::on_path;
        path.push_back({next});
      } else if (visits[next.blocked_call] == Visit::on_path) {
        std::vector<RankWait> cycle;
        for (; path.back().entry.blocked_call != next.blocked_call; path.pop_back())
          cycle.push_back(path.back().entry);
        // The call may have been entered through a waiter that is not itself on the cycle.
        const bool returns_to_entry = path.back().entry.own.rank == next.own.rank;
        cycle.insert(returns_to_entry ? cycle.end() : cycle.begin(), next);
        std::ranges::reverse(cycle);
        return cycle;
      }
    }
  }
  return {};
}

}  // namespace shardcheck
