#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "checker/calls/wording.hpp"
#include "checker/importers/common/self_transfers.hpp"
#include "checker/importers/logs/call_window.hpp"
#include "checker/importers/logs/communicators.hpp"
#include "checker/importers/logs/launch_order.hpp"
#include "checker/importers/logs/op_counts.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

class NcclLogImporter {
 public:
  NcclLogImporter(const Log& log, std::map<int, Header>& owners) : log_(log) {
    trace.terms = log.terms;
    trace.doubts = log.doubts;
    assignment_ = find_communicators(log, trace);
    trace.rank_count = assignment_.rank_count;
    for (const auto& [handle, rank] : assignment_.rank_of) owners.try_emplace(rank, handle->owner);
    for (const Communicator& communicator : assignment_.communicators) add(communicator);
    if (!differs_in_forgotten_calls_) play_launches(trace, launches_);
    for (const auto& [handle, own] : self_callers_)
      add_self_transfers(*handle, own.first, own.second);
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
        } else if (peer->second == handle) {
          self_callers_.try_emplace(handle, call.peer, name);
        } else {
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
    const OpCounts op_counts = judge_op_counts(communicator, log_);
    add_group({.name = name, .is_complete = communicator.is_whole()}, collectives, communicator,
              op_counts, has_transfers);
    for (auto& [ends, members] : channels) {
      add_group({.name = text("from rank {} to rank {} in {}", assignment_.rank_of.at(ends.first),
                              assignment_.rank_of.at(ends.second), name),
                 .is_channel = true},
                members, communicator, op_counts, true);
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
                 const Communicator& communicator, OpCounts op_counts, bool has_transfers) {
    if (std::ranges::all_of(members,
                            [](const MemberCalls& logged) { return logged.calls.empty(); }))
      return;
    // A first opCount above 0 shows that lines after Init have been left out.
    const bool from_init = std::ranges::all_of(members, [](const MemberCalls& logged) {
      const Handle& handle = *logged.handle;
      return handle.has_init() && handle.op_count_at_start() == 0;
    });
    const bool is_damaged = std::ranges::any_of(
        members, [](const MemberCalls& logged) { return logged.handle->damaged_from.has_value(); });
    const bool can_use_op_count =
        op_counts == OpCounts::alike && (!has_transfers || op_counts_line_up(members));
    const std::string name = group.is_channel ? "the transfers " + group.name : group.name;
    if (can_use_op_count && (!from_init || is_damaged)) {
      number_by_op_count(members);
      group.is_numbered_by_launch = true;
    } else if (from_init || (op_counts != OpCounts::perhaps_apart && are_alike(members))) {
      number_by_counting(members);
      if (from_init) count_forgotten_calls(members);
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
      TracedMember& member = group.members.emplace_back(member_of(logged, communicator));
      member.begins_late = !from_init || forgotten_before(logged, log_).count > 0;
      // A rank that is behind may have had its lines cut, as absent ranks have; or its window may
      // end before the others' begin.
      member.ends_early =
          !communicator.is_whole() || logged.handle->may_go_on ||
          (group.is_channel && !from_init) ||
          (!logged.calls.empty() && logged.sequences.back() == not_known) ||
          (logged.handle->damaged_from &&
           (logged.calls.empty() || logged.calls.back()->moment <= *logged.handle->damaged_from)) ||
          (!from_init && !overlaps_another(logged, members));
      has_holes = has_holes || skips_some(member, shown);
      if (member.calls.empty() || !member.ends_early) {
        has_holes = has_holes || member.ends_early;
      } else {
        has_holes = has_holes || member.calls.back().sequence < *shown.rbegin();
      }
    }
    if (has_holes && communicator.is_whole())
      trace.doubts.push_back(text("some calls of {} have no match in the log", name));
    compare_forgotten_calls(group, members, from_init && !is_damaged, name);
    trace.groups.push_back(std::move(group));
  }

  void count_forgotten_calls(std::vector<MemberCalls>& members) const {
    for (MemberCalls& logged : members) {
      const int64_t forgotten = forgotten_before(logged, log_).count;
      for (int64_t& sequence : logged.sequences) {
        if (sequence != not_known) sequence += forgotten;
      }
    }
  }

  // If their checksums differ, those stand in for them as one call, before all the others.
  void compare_forgotten_calls(TracedGroup& group, const std::vector<MemberCalls>& members,
                               bool are_counted, const std::string& name) {
    int64_t count = 0;
    for (const MemberCalls& logged : members)
      count = std::max(count, forgotten_before(logged, log_).count);
    if (count == 0) return;
    if (!are_counted) {
      trace.doubts.push_back(
          text("the log is so long that only the latest calls of {} are compared", name));
      return;
    }
    const std::vector<std::optional<uint64_t>> checksums = checksums_of_first(count, members, log_);
    std::set distinct(checksums.begin(), checksums.end());
    distinct.erase(std::nullopt);
    if (distinct.size() < 2) return;
    for (size_t i = 0; i < members.size(); ++i) {
      if (!checksums[i]) continue;
      const CallTerms terms{
          .kind = OtherName{text("its first {} with the checksum {:x}", count, *checksums[i])}};
      std::vector<TracedCall>& calls = group.members[i].calls;
      calls.insert(calls.begin(), {.position = -1, .terms = trace.terms.number(terms)});
    }
    differs_in_forgotten_calls_ = true;
    trace.notes.emplace_back(
        "the log is so long that its earlier calls are compared by a checksum: to see which call "
        "differs, trace only its beginning");
  }

  // Whether others show a call, between the member's first and last, that it does not.
  static bool skips_some(const TracedMember& member, const std::set<int64_t>& shown) {
    return !member.calls.empty() && std::distance(shown.find(member.calls.front().sequence),
                                                  shown.upper_bound(member.calls.back().sequence)) >
                                        std::ssize(member.calls);
  }

  static bool overlaps_another(const MemberCalls& logged, const std::vector<MemberCalls>& members) {
    return !logged.calls.empty() && std::ranges::any_of(members, [&](const MemberCalls& other) {
      return &other != &logged && !other.calls.empty() &&
             other.sequences[0] <= logged.sequences.back();
    });
  }

  TracedCall traced(const LoggedCall& call, int64_t sequence) {
    return {.sequence = sequence,
            .moment = call.moment,
            .position = int(std::min<int64_t>(call.moment, std::numeric_limits<int>::max())),
            .terms = call.terms,
            .line = trace.lines.add({log_.files[call.file], call.line})};
  }

  TracedMember member_of(const MemberCalls& logged, const Communicator& communicator) {
    TracedMember member{assignment_.rank_of.at(logged.handle)};
    for (size_t i = 0; i < logged.calls.size(); ++i) {
      if (logged.sequences[i] == not_known) continue;
      member.calls.push_back(traced(*logged.calls[i], logged.sequences[i]));
      launches_.resize(member.calls.back().line);
      launches_.push_back({logged.handle, logged.calls[i], communicator.is_unsure});
    }
    return member;
  }

  // The calls of a batch share an opCount. The log's first batch may be cut, unless Init precedes
  // it.
  void add_self_transfers(const Handle& handle, int index, const std::string& name) {
    if (handle.damaged_from) return;
    int64_t first = handle.calls[0].op_count;
    // Its sends and its receives are let go apart, so each may begin within a batch.
    for (const Collective kind : {Collective::send, Collective::recv}) {
      const auto own = std::ranges::find_if(handle.calls, [&](const LoggedCall& call) {
        return call.peer == index && trace.terms[call.terms].kind == kind;
      });
      if (!handle.forgotten.empty() && own != handle.calls.end())
        first = std::max(first, own->op_count);
    }
    const bool is_first_whole = first == 0 && handle.has_init() && handle.forgotten.empty();
    std::vector<TracedCall> calls;
    int64_t op_count = not_known;
    for (const LoggedCall& call : handle.calls) {
      if (call.peer != index || (call.op_count <= first && !is_first_whole)) continue;
      TracedCall own = traced(call, 0);
      if (std::exchange(op_count, call.op_count) == call.op_count)
        own.position = calls.back().position;
      calls.push_back(own);
    }
    add_faulty_self_transfers(trace, assignment_.rank_of.at(&handle), name, calls);
  }

  const Log& log_;
  RankAssignment assignment_;
  std::vector<Launch> launches_;
  bool differs_in_forgotten_calls_ = false;
  // Handles that make transfers with themselves, with their index and their communicator's name.
  std::map<const Handle*, std::pair<int, std::string>> self_callers_;
};

}  // namespace

Trace trace_of_nccl_lines(const Log& log, std::map<int, Header>& owners) {
  return std::move(NcclLogImporter(log, owners).trace);
}

}  // namespace shardcheck::traces
