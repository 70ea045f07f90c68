#include "checker/calls/stalled.hpp"

#include <algorithm>

namespace shardcheck::traces {
namespace {

int64_t last_finished_in(const TracedGroup& group) {
  int64_t last = -1;
  for (const TracedMember& member : group.members) {
    for (const TracedCall& call : member.calls) {
      if (call.state == CallState::finished) last = std::max(last, call.sequence);
    }
  }
  return last;
}

void find_stalled_in(const TracedGroup& group, const Trace& trace,
                     std::map<int, MemberCall>& stalled) {
  const int64_t finished = last_finished_in(group);
  std::vector<MemberCall> behind;
  for (const TracedMember& member : group.members) {
    // A rank that times out is still watching its calls. A broadcast's root may end it alone.
    const auto call = std::ranges::find_if(member.calls, [&](const TracedCall& own) {
      const CallTerms& terms = trace.terms[own.terms];
      return (own.state == CallState::queued || own.state == CallState::started) &&
             own.sequence <= finished && terms.info().root == RootMeaning::none;
    });
    if (call != member.calls.end()) behind.push_back({&group, member.rank, &*call});
  }
  // A call that breaks off may have ended on a few ranks, while the rest truly wait in it.
  const bool are_few = 2 * behind.size() <= group.members.size();
  for (const MemberCall& own : behind) {
    if (!are_few && own.call->sequence == finished) continue;
    MemberCall& first = stalled.try_emplace(own.rank, own).first->second;
    if (own.call->position < first.call->position) first = own;
  }
}

WaitGraph without_waits_of(const std::map<int, MemberCall>& stalled, const WaitGraph& graph) {
  WaitGraph rest{
      .blocked_calls = {}, .waits_of_rank = {}, .last_call_of_rank = graph.last_call_of_rank};
  std::map<int, int> new_numbers;
  for (const auto& [rank, waits] : graph.waits_of_rank) {
    if (stalled.contains(rank)) continue;
    for (const RankWait& wait : waits) {
      const auto [entry, is_new] =
          new_numbers.try_emplace(wait.blocked_call, int(rest.blocked_calls.size()));
      if (is_new)
        rest.blocked_calls.push_back(
            {wait.own, {}, graph.blocked_calls[wait.blocked_call].awaited});
      rest.blocked_calls[entry->second].waiters.push_back(rank);
      rest.waits_of_rank[rank].push_back({wait.own, entry->second});
    }
  }
  return rest;
}

}  // namespace

std::map<int, MemberCall> set_aside_stalled_ranks(const Trace& trace, WaitGraph& graph) {
  std::map<int, MemberCall> stalled;
  if (graph.blocked_calls.empty() ||
      (trace.source != TraceSource::dump && trace.source != TraceSource::log))
    return stalled;
  for (const TracedGroup& group : trace.groups) {
    if (!group.is_channel) find_stalled_in(group, trace, stalled);
  }
  if (stalled.empty()) return stalled;
  WaitGraph rest = without_waits_of(stalled, graph);
  const bool is_any_awaited = std::ranges::any_of(rest.blocked_calls, [&](const BlockedCall& call) {
    return std::ranges::any_of(call.awaited, [&](int rank) { return stalled.contains(rank); });
  });
  // Otherwise their dumps may only be older than the others.
  if (!is_any_awaited) return {};
  graph = std::move(rest);
  return stalled;
}

}  // namespace shardcheck::traces
