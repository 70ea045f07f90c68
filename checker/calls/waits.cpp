#include "checker/calls/waits.hpp"

#include <algorithm>
#include <limits>
#include <set>

namespace shardcheck::traces {
namespace {

constexpr int64_t endless = std::numeric_limits<int64_t>::max();

// The sequence number after which some member is known to have made no call.
int64_t last_made_by_all(const Group& group) {
  int64_t last = endless;
  for (const Member& member : group.members) {
    if (member.ends_early || (member.calls.empty() && member.begins_late)) continue;
    last = std::min(last, member.calls.empty() ? -endless : member.calls.back().sequence);
  }
  return last;
}

class WaitFinder {
 public:
  explicit WaitFinder(const Job& job) {
    for (const Group& group : job.groups) find_last_calls(group);
    for (const Group& group : job.groups) find_first_open_calls(group);
    for (const auto& [rank, calls] : blocked_in_) {
      for (const Placed& placed : calls) add_waiter(rank, placed);
    }
    for (Wait& wait : graph.waits) find_awaited(wait);
    add_waits_for_absent_ranks();
  }

  WaitGraph graph;

 private:
  void find_last_calls(const Group& group) {
    for (const Member& member : group.members) {
      if (member.calls.empty()) continue;
      Placed& last = graph.last_call_of_rank[member.rank];
      if (!last.call || last.call->position < member.calls.back().position)
        last = {&group, &member.calls.back()};
    }
  }

  void find_first_open_calls(const Group& group) {
    const int64_t made_by_all = last_made_by_all(group);
    const Member* quiet = nullptr;  // Of those with no call in view, the one seen for longest.
    for (const Member& member : group.members) {
      if (!member.calls.empty() || member.ends_early) continue;
      if (!quiet || member.first_moment < quiet->first_moment) quiet = &member;
    }
    for (const Member& member : group.members) {
      const auto open = std::ranges::find_if(member.calls, [&](const TracedCall& call) {
        if (call.progress != Progress::made) return is_unfinished(call.progress);
        if (call.sequence > made_by_all) return true;
        // Clocks alone cannot tell, as non-blocking calls are made far apart.
        return quiet && &call == graph.last_call_of_rank.at(member.rank).call &&
               lacks(*quiet, call);
      });
      if (open == member.calls.end()) continue;
      std::vector<Placed>& first = blocked_in_[member.rank];
      if (!first.empty() && open->position < first[0].call->position) first.clear();
      if (first.empty() || open->position == first[0].call->position)
        first.push_back({&group, &*open});
    }
  }

  void add_waiter(int rank, const Placed& placed) {
    const auto [entry, is_new] =
        wait_numbers_.try_emplace({placed.group, placed.call->sequence}, int(graph.waits.size()));
    if (is_new) graph.waits.push_back({placed});
    graph.waits[entry->second].waiters.push_back(rank);
    graph.waits_of_rank[rank].push_back(entry->second);
  }

  void find_awaited(Wait& wait) const {
    const TracedCall& call = *wait.example.call;
    for (const Member& member : wait.example.group->members) {
      const auto blocked = blocked_in_.find(member.rank);
      const Placed* first = blocked == blocked_in_.end() ? nullptr : blocked->second.data();
      bool is_awaited = false;
      if (const TracedCall* own = member.find(call.sequence)) {
        // A GPU's calls are queued long before they run, so one may sit behind a stuck one.
        is_awaited =
            first && own->progress == Progress::queued && first->call->position < own->position;
      } else {
        is_awaited = lacks(member, call) || (first && first->group == wait.example.group &&
                                             first->call->sequence < call.sequence);
      }
      if (is_awaited) wait.awaited.push_back(member.rank);
    }
    std::ranges::sort(wait.awaited);
  }

  // After a timeout, gloo shows a failed call as it does a finished one. So an awaited rank may be
  // a victim too, if its last call needed an absent rank and no member has got past that call.
  void add_waits_for_absent_ranks() {
    std::set<int> awaited;
    for (const Wait& wait : graph.waits) awaited.insert(wait.awaited.begin(), wait.awaited.end());
    std::map<std::pair<const Group*, int64_t>, bool> has_held_all;
    for (const int rank : awaited) {
      const auto found = graph.last_call_of_rank.find(rank);
      if (graph.is_waiting(rank) || found == graph.last_call_of_rank.end()) continue;
      const Placed& last = found->second;
      if (last.call->progress != Progress::made || last.group->absent.empty()) continue;
      const auto [entry, is_new] = has_held_all.try_emplace({last.group, last.call->sequence});
      if (is_new) {
        entry->second = std::ranges::all_of(last.group->members, [&](const Member& member) {
          const TracedCall* own = member.find(last.call->sequence);
          return own && own == graph.last_call_of_rank.at(member.rank).call;
        });
      }
      if (entry->second) add_waiter(rank, last);
    }
  }

  std::map<int, std::vector<Placed>> blocked_in_;
  std::map<std::pair<const Group*, int64_t>, int> wait_numbers_;
};

}  // namespace

bool lacks(const Member& member, const TracedCall& other) {
  if (member.ends_early) return false;
  if (!member.calls.empty()) return other.sequence > member.calls.back().sequence;
  return !member.begins_late || is_unfinished(other.progress) || other.moment > member.first_moment;
}

WaitGraph find_waits(const Job& job) { return std::move(WaitFinder(job).graph); }

std::vector<Link> find_cycle(const WaitGraph& graph) {
  // A depth-first search over waits. Each is entered through one of its waiters.
  enum class Visit : uint8_t { not_yet, on_path, done };
  struct Frame {
    Link link;
    size_t awaited = 0;
    size_t wait_of_awaited = 0;
  };
  std::vector<Visit> visits(graph.waits.size());
  for (size_t start = 0; start < graph.waits.size(); ++start) {
    if (visits[start] != Visit::not_yet) continue;
    visits[start] = Visit::on_path;
    std::vector<Frame> path{{{graph.waits[start].waiters[0], int(start)}}};
    while (!path.empty()) {
      Frame& top = path.back();
      const std::vector<int>& awaited = graph.waits[top.link.wait].awaited;
      if (top.awaited == awaited.size()) {
        visits[top.link.wait] = Visit::done;
        path.pop_back();
        continue;
      }
      const int rank = awaited[top.awaited];
      const auto own = graph.waits_of_rank.find(rank);
      if (own == graph.waits_of_rank.end() || top.wait_of_awaited == own->second.size()) {
        top = {top.link, top.awaited + 1};
        continue;
      }
      const int wait = own->second[top.wait_of_awaited++];
      if (visits[wait] == Visit::not_yet) {
        visits[wait] = Visit::on_path;
        path.push_back({{rank, wait}});
      } else if (visits[wait] == Visit::on_path) {
        std::vector<Link> cycle;
        for (; path.back().link.wait != wait; path.pop_back()) cycle.push_back(path.back().link);
        cycle.push_back({rank, wait});
        std::ranges::reverse(cycle);
        return cycle;
      }
    }
  }
  return {};
}

}  // namespace shardcheck::traces
