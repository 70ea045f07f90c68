#include <algorithm>
#include <limits>
#include <set>

#include "checker/calls/wording.hpp"
#include "checker/importers/logs/communicators.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// One handle's calls that match those of others: its collectives, or its transfers with one peer.
struct MemberCalls {
  const Handle* handle;
  std::vector<const LoggedCall*> calls = {};
  std::vector<int64_t> sequences = {};  // For each call; `not_known` if it cannot be matched.
};

// From 2.27 on, opCount stays 0 on a single node.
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

// Members that make unequal numbers of transfers count their launches differently. That has not
// happened if they use the same opCounts wherever their windows overlap.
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

class NcclLogImporter {
 public:
  explicit NcclLogImporter(const Log& log) : log_(log) {
    trace.terms = log.terms;
    assignment_ = find_communicators(log, trace);
    trace.rank_count = assignment_.rank_count;
    for (const Communicator& communicator : assignment_.communicators) add(communicator);
    if (log.torn_calls > 0)
      trace.notes.push_back(text("torn lines hide {}", counted(log.torn_calls, "call")));
    if (!log.late_warning.empty()) trace.doubts.push_back("NCCL warns at " + log.late_warning);
  }

  Trace trace{.source = TraceSource::log, .library = KnownLibrary::nccl};

 private:
  std::vector<int> ranks_of(const std::vector<const Handle*>& handles) const {
    std::set<int> ranks;
    for (const Handle* handle : handles) ranks.insert(assignment_.rank_of.at(handle));
    return {ranks.begin(), ranks.end()};
  }

  // A handle's rank in its communicator, if the log shows it.
  int64_t index_of(const Handle& handle, const Communicator& communicator) const {
    if (handle.has_init()) return handle.index;
    if (communicator.size == 2) {
      const auto transfer =
          std::ranges::find_if(handle.calls, [](const LoggedCall& call) { return call.peer >= 0; });
      const bool has_one_peer = std::ranges::all_of(handle.calls, [&](const LoggedCall& call) {
        return call.peer < 0 || call.peer == transfer->peer;
      });
      if (transfer != handle.calls.end() && has_one_peer && transfer->peer < 2)
        return 1 - transfer->peer;
    }
    if (!communicator.is_whole()) return not_known;
    const std::vector<int> ranks = ranks_of(communicator.handles);
    return std::ranges::find(ranks, assignment_.rank_of.at(&handle)) - ranks.begin();
  }

  void add(const Communicator& communicator) {
    const std::string name =
        communicator.is_whole()
            ? "the communicator of " + rank_ranges(ranks_of(communicator.handles))
            : text("a communicator of {} ranks", communicator.size);
    std::vector<const Handle*> starting = communicator.handles;
    std::erase_if(starting, [](const Handle* one) {
      return !one->has_init() || one->is_ready || !one->calls.empty();
    });
    if (!starting.empty()) {
      trace.doubts.push_back(text("{} Init of {}, and the log does not show it complete",
                                  ranks_that(ranks_of(starting), "starts", "start"), name));
    }

    std::map<int64_t, const Handle*> by_index;
    for (const Handle* handle : communicator.handles)
      by_index.try_emplace(index_of(*handle, communicator), handle);
    by_index.erase(not_known);
    std::vector<MemberCalls> collectives;
    std::map<std::pair<const Handle*, const Handle*>, std::vector<MemberCalls>> channels;
    bool has_calls = false;
    bool has_transfers = false;
    bool lacks_peer = false;
    for (const Handle* handle : communicator.handles) {
      collectives.push_back({handle});
      for (const LoggedCall& call : handle->calls) {
        has_calls = true;
        has_transfers = has_transfers || call.peer >= 0;
        const auto peer = by_index.find(call.peer);
        if (call.peer < 0) {
          collectives.back().calls.push_back(&call);
        } else if (peer == by_index.end()) {
          lacks_peer = true;
        } else if (peer->second != handle) {
          const bool sends = trace.terms[call.terms].kind == Collective::send;
          const auto ends =
              sends ? std::pair(handle, peer->second) : std::pair(peer->second, handle);
          channels.try_emplace(ends, std::vector<MemberCalls>{{ends.first}, {ends.second}})
              .first->second[sends ? 0 : 1]
              .calls.push_back(&call);
        }
      }
    }
    if (has_calls && !communicator.is_whole()) {
      trace.doubts.push_back(text("the log has lines of only {} of {}",
                                  rank_ranges(ranks_of(communicator.handles)), name));
    } else if (lacks_peer) {
      trace.doubts.push_back(text("the log does not show which rank is which in {}", name));
    }
    add_group({.name = name, .is_complete = communicator.is_whole()}, collectives, communicator,
              has_transfers);
    for (auto& [ends, members] : channels) {
      add_group({.name = text("from rank {} to rank {} in {}", assignment_.rank_of.at(ends.first),
                              assignment_.rank_of.at(ends.second), name),
                 .is_channel = true},
                members, communicator, true);
    }
  }

  bool are_alike(const std::vector<MemberCalls>& members) const {
    const auto same = [&](const LoggedCall* a, const LoggedCall* b) {
      CallTerms other = trace.terms[b->terms];
      if (other.is_transfer()) other.kind = trace.terms[a->terms].kind;
      return trace.terms[a->terms] == other;
    };
    return std::ranges::all_of(members, [&](const MemberCalls& logged) {
      return std::ranges::equal(logged.calls, members[0].calls, same);
    });
  }

  void add_group(TracedGroup group, std::vector<MemberCalls>& members,
                 const Communicator& communicator, bool has_transfers) {
    if (std::ranges::all_of(members,
                            [](const MemberCalls& logged) { return logged.calls.empty(); }))
      return;
    // A first opCount above 0 shows that lines after Init have been left out.
    const bool from_init = std::ranges::all_of(members, [](const MemberCalls& logged) {
      const Handle& handle = *logged.handle;
      return handle.has_init() && (handle.calls.empty() || handle.calls[0].op_count == 0);
    });
    const bool is_damaged = std::ranges::any_of(
        members, [](const MemberCalls& logged) { return logged.handle->damaged_from.has_value(); });
    const bool can_use_op_count = !communicator.is_unsure && op_count_rises(communicator) &&
                                  (!has_transfers || op_counts_line_up(members));
    const std::string name = group.is_channel ? "the transfers " + group.name : group.name;
    if (can_use_op_count && (!from_init || is_damaged)) {
      number_by_op_count(members);
      group.is_numbered_by_launch = true;
    } else if (from_init || are_alike(members)) {
      number_by_counting(members);
    } else {
      trace.doubts.push_back(text(
          "the log does not begin at Init, and its opCounts cannot line up the calls of {}", name));
      return;
    }
    std::set<int64_t> shown;
    for (const MemberCalls& logged : members)
      shown.insert(logged.sequences.begin(), logged.sequences.end());
    bool has_holes = shown.contains(not_known);
    for (const MemberCalls& logged : members) {
      TracedMember& member = group.members.emplace_back(member_of(logged));
      member.begins_late = !from_init;
      // A rank that is behind may have had its lines cut, as absent ranks have; or its window may
      // end before the others' begin.
      member.ends_early =
          !communicator.is_whole() || (group.is_channel && !from_init) ||
          (!logged.calls.empty() && logged.sequences.back() == not_known) ||
          (logged.handle->damaged_from &&
           (logged.calls.empty() || logged.calls.back()->moment <= *logged.handle->damaged_from)) ||
          (!from_init && !overlaps_another(logged, members));
      if (member.calls.empty() || !member.ends_early) {
        has_holes = has_holes || member.ends_early;
      } else {
        has_holes = has_holes || member.calls.back().sequence < *shown.rbegin();
      }
    }
    if (has_holes && communicator.is_whole())
      trace.doubts.push_back(text("some calls of {} have no match in the log", name));
    trace.groups.push_back(std::move(group));
  }

  static bool overlaps_another(const MemberCalls& logged, const std::vector<MemberCalls>& members) {
    return !logged.calls.empty() && std::ranges::any_of(members, [&](const MemberCalls& other) {
      return &other != &logged && !other.calls.empty() &&
             other.sequences[0] <= logged.sequences.back();
    });
  }

  TracedMember member_of(const MemberCalls& logged) {
    TracedMember member{assignment_.rank_of.at(logged.handle)};
    for (size_t i = 0; i < logged.calls.size(); ++i) {
      const LoggedCall& call = *logged.calls[i];
      if (logged.sequences[i] == not_known) continue;
      const int position = int(std::min<int64_t>(call.moment, std::numeric_limits<int>::max()));
      member.calls.push_back({.sequence = logged.sequences[i],
                              .moment = call.moment,
                              .position = position,
                              .terms = call.terms,
                              .line = trace.lines.add({log_.files[call.file], call.line})});
    }
    return member;
  }

  const Log& log_;
  RankAssignment assignment_;
};

}  // namespace

Trace trace_of_nccl_lines(const Log& log) { return std::move(NcclLogImporter(log).trace); }

}  // namespace shardcheck::traces
