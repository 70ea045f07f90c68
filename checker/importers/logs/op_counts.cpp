#include "checker/importers/logs/op_counts.hpp"

#include <algorithm>
#include <limits>
#include <set>

namespace shardcheck::traces {
namespace {

constexpr int64_t first_to_count_network_launches = 227;

// Each handle's collectives, for the handles that have any.
using Collectives = std::vector<std::vector<const LoggedCall*>>;

bool op_count_rises(const Communicator& communicator) {
  bool moves = false;
  for (const Handle* handle : communicator.handles) {
    const std::vector<LoggedCall>& calls = handle->calls;
    if (calls.empty()) continue;
    if (!std::ranges::is_sorted(calls, {}, &LoggedCall::op_count)) return false;
    moves = moves || calls.back().op_count > 0;
  }
  return moves;
}

// Whether one member moves on from an opCount after fewer calls than another makes with it.
bool some_rise_alone(const Collectives& members) {
  std::vector<std::map<int64_t, int64_t>> runs(members.size());
  std::map<int64_t, int64_t> longest;
  for (size_t i = 0; i < members.size(); ++i) {
    for (const LoggedCall* call : members[i])
      longest[call->op_count] = std::max(longest[call->op_count], ++runs[i][call->op_count]);
  }
  return std::ranges::any_of(runs, [&](const std::map<int64_t, int64_t>& own) {
    return std::any_of(own.begin(), std::prev(own.end()),
                       [&](const auto& run) { return run.second < longest[run.first]; });
  });
}

enum class CountedFrom : uint8_t { start, end };

// Whether all members agree, as far as each goes, when their calls are counted from there.
bool agree_in_order(const Collectives& members, CountedFrom from) {
  const auto& longest = *std::ranges::max_element(members, {}, std::ranges::size);
  return std::ranges::all_of(members, [&](const std::vector<const LoggedCall*>& own) {
    const auto first =
        from == CountedFrom::start ? longest.begin() : longest.end() - std::ssize(own);
    return std::equal(own.begin(), own.end(), first, [](const LoggedCall* a, const LoggedCall* b) {
      return a->terms == b->terms;
    });
  });
}

}  // namespace

OpCounts judge_op_counts(const Communicator& communicator, const Log& log) {
  if (communicator.is_unsure || !op_count_rises(communicator)) return OpCounts::useless;
  const bool is_new = log.nccl_version >= first_to_count_network_launches;
  if (!is_new && log.nccl_version != not_known) return OpCounts::alike;
  Collectives members;
  std::set<std::string> hosts;
  std::set<int64_t> firsts;
  std::set<int64_t> lasts;
  for (const Handle* handle : communicator.handles) {
    hosts.insert(handle->owner.host);
    std::vector<const LoggedCall*> own;
    for (const LoggedCall& call : handle->calls) {
      if (call.peer < 0) own.push_back(&call);
    }
    if (own.empty()) continue;
    firsts.insert(own.front()->op_count);
    lasts.insert(own.back()->op_count);
    members.push_back(std::move(own));
  }
  if (!is_new && communicator.is_whole() && hosts.size() == 1) return OpCounts::alike;
  if (some_rise_alone(members)) return OpCounts::useless;
  // Lost lines may hide that some rise alone.
  if (std::ranges::any_of(communicator.handles, &Handle::may_go_on)) return OpCounts::perhaps_apart;
  // They may have drifted apart before the log begins.
  const bool are_apart = firsts.size() > 1 && lasts.size() > 1 &&
                         (is_new || agree_in_order(members, CountedFrom::start) ||
                          agree_in_order(members, CountedFrom::end));
  return are_apart ? OpCounts::perhaps_apart : OpCounts::alike;
}

bool op_counts_line_up(const std::vector<MemberCalls>& members) {
  int64_t first = 0;
  int64_t last = std::numeric_limits<int64_t>::max();
  for (const MemberCalls& logged : members) {
    if (logged.calls.empty()) continue;
    first = std::max(first, logged.calls.front()->op_count);
    last = std::min(last, logged.calls.back()->op_count);
  }
  std::set<std::set<int64_t>> distinct;
  for (const MemberCalls& logged : members) {
    std::set<int64_t> own;
    for (const LoggedCall* call : logged.calls) {
      if (call->op_count >= first && call->op_count <= last) own.insert(call->op_count);
    }
    if (!logged.calls.empty()) distinct.insert(own);
  }
  return first <= last && distinct.size() == 1;
}

void number_by_counting(std::vector<MemberCalls>& members) {
  for (MemberCalls& logged : members) {
    const std::optional<int64_t> damaged = logged.handle->damaged_from;
    for (const LoggedCall* call : logged.calls) {
      const bool is_sure = !damaged || call->moment < *damaged;
      logged.sequences.push_back(is_sure ? int64_t(logged.sequences.size()) + 1 : not_known);
    }
  }
}

// Grouped calls share an opCount. A member that shows fewer of them than another, before its last
// launch, has lost some, and which ones is not known.
void number_by_op_count(std::vector<MemberCalls>& members) {
  std::vector<std::map<int64_t, int64_t>> runs(members.size());
  std::map<int64_t, int64_t> longest;
  for (size_t i = 0; i < members.size(); ++i) {
    for (const LoggedCall* call : members[i].calls)
      longest[call->op_count] = std::max(longest[call->op_count], ++runs[i][call->op_count]);
  }
  for (size_t i = 0; i < members.size(); ++i) {
    std::map<int64_t, int64_t> seen;
    for (const LoggedCall* call : members[i].calls) {
      const int64_t launch = call->op_count;
      const bool is_sure = runs[i][launch] == longest[launch] ||
                           (launch == runs[i].rbegin()->first && runs[i].size() > 1);
      const int64_t within = seen[launch]++;
      members[i].sequences.push_back(
          is_sure && within < calls_per_launch ? launch * calls_per_launch + within : not_known);
    }
  }
}

}  // namespace shardcheck::traces
