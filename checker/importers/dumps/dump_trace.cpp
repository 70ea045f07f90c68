#include <algorithm>
#include <set>

#include "checker/calls/wording.hpp"
#include "checker/importers/common/self_transfers.hpp"
#include "checker/importers/dumps/dump.hpp"
#include "checker/importers/dumps/line_up.hpp"
#include "checker/importers/dumps/progress.hpp"
#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

struct ProcessGroup {
  DumpedGroup named;
  std::map<int, std::vector<TracedCall>> calls_of_rank = {};
  std::map<int, GroupStatus> status_of_rank = {};
};

std::vector<TracedCall> traced(const std::vector<DumpedCall>& dumped) {
  std::vector<TracedCall> calls;
  calls.reserve(dumped.size());
  for (const DumpedCall& one : dumped) calls.push_back(one.call);
  return calls;
}

std::string label(const DumpedGroup& group) {
  const bool is_described = !group.description.empty() && group.description != "undefined";
  return "group " + group.name + (is_described ? " (" + group.description + ")" : "");
}

// A DeviceMesh describes its groups as `mesh_AXIS`.
std::string axis_of(const DumpedGroup& group) {
  constexpr std::string_view prefix = "mesh_";
  return group.description.starts_with(prefix) ? group.description.substr(prefix.size()) : "";
}

// A group runs its collectives in order, so those before one that has ended are over too.
void settle(std::vector<TracedCall>& calls) {
  const auto last_ended = std::find_if(calls.rbegin(), calls.rend(), [](const TracedCall& call) {
    return call.state == CallState::finished;
  });
  for (auto call = last_ended; call != calls.rend(); ++call) call->state = CallState::finished;
}

class TraceBuilder {
 public:
  TraceBuilder(std::vector<Dump> dumps, int least_ranks) {
    trace.rank_count = least_ranks;
    std::ranges::stable_sort(dumps, {}, &Dump::rank);
    for (Dump& dump : dumps) {
      if (!windows_.try_emplace(dump.rank, window_of(dump)).second) {
        throw InputError(
            text("{} and {} are both dumps of rank {}", (&dump - 1)->path, dump.path, dump.rank),
            "give the dumps of one run, and one for each rank");
      }
      take_calls(dump);
      dump.calls = {};
    }
    std::set<int> alone;
    for (const ProcessGroup& group : groups_) {
      if (group.calls_of_rank.size() == 1) alone.insert(group.calls_of_rank.begin()->first);
    }
    is_each_rank_alone_somewhere_ = alone.size() == windows_.size();
    // Ranks have no gaps, so a member that no dump can be is at least the next rank.
    for (const ProcessGroup& group : groups_) {
      if (size_t(trace.rank_count) == windows_.size() && lacks_a_dump(group)) ++trace.rank_count;
    }
    for (ProcessGroup& group : groups_) add_group(group);
    add_channels();
    for (const auto& [owner, calls] : self_transfers_)
      add_faulty_self_transfers(trace, owner.second, label(groups_[owner.first].named), calls);
    say_what_is_missing();
  }

  Trace trace{.source = TraceSource::dump};

 private:
  static TracedMember window_of(const Dump& dump) {
    return {.rank = dump.rank,
            .begins_late = dump.has_wrapped,
            .first_moment = dump.calls.empty() ? 0 : dump.calls[0].call.moment};
  }

  int group_number(const DumpedGroup& named, int rank) {
    // Split groups may share a name.
    const auto [entry, is_new] = numbers_.try_emplace({named.name, named.ranks}, groups_.size());
    if (is_new) {
      groups_.push_back({named});
      if (std::set(named.ranks.begin(), named.ranks.end()).size() != named.ranks.size())
        throw InputError(text("the dump of rank {} lists a rank twice in {}", rank, label(named)));
    }
    DumpedGroup& known = groups_[entry->second].named;
    if (known.description.empty()) known.description = named.description;
    known.counts_transfers = known.counts_transfers || named.counts_transfers;
    return entry->second;
  }

  void take_calls(const Dump& dump) {
    trace.rank_count = std::max(trace.rank_count, dump.rank + 1);
    if (!dump.has_wrapped) trace.ranks_seen.push_back(dump.rank);
    if (dump.omits_completed) ranks_with_only_active_.push_back(dump.rank);
    if (dump.library) trace.library = dump.library;
    std::vector<int> groups;
    std::vector<bool> is_member;
    for (const DumpedGroup& named : dump.groups) {
      groups.push_back(group_number(named, dump.rank));
      groups_[groups.back()].status_of_rank[dump.rank] = named.status;
      is_member.push_back(named.ranks.empty() || contains(named.ranks, dump.rank));
      for (const int rank : named.ranks) trace.rank_count = std::max(trace.rank_count, rank + 1);
    }
    std::vector<int> terms;
    std::vector<int> lines;
    for (const CallTerms& own : dump.terms.values())
      terms.push_back(coalesced_.number(trace.terms, own, dump.coalesced.parts(int(terms.size()))));
    for (const SourceLine& own : dump.lines.values()) lines.push_back(trace.lines.number(own));
    for (DumpedCall dumped : dump.calls) {
      ProcessGroup& group = groups_[groups[dumped.group]];
      if (!is_member[dumped.group]) {
        throw InputError(text("{} is named as the dump of rank {}, but its {} has no such rank",
                              dump.path, dump.rank, label(group.named)),
                         "the last number in a dump's name must be its global rank");
      }
      dumped.group = groups[dumped.group];
      dumped.call.terms = terms[dumped.call.terms];
      dumped.call.line = lines[dumped.call.line];
      if (trace.terms[dumped.call.terms].is_transfer()) {
        take_transfer(dumped, dump);
        continue;
      }
      std::vector<TracedCall>& calls = group.calls_of_rank[dump.rank];
      // The numbers start again where a group was destroyed and another took its name.
      if (!calls.empty() && calls.back().sequence >= dumped.call.sequence) {
        calls.clear();
        restarted_.insert(label(group.named));
      }
      calls.push_back(dumped.call);
    }
  }

  void take_transfer(const DumpedCall& dumped, const Dump& dump) {
    const int rank = dump.rank;
    const DumpedGroup& group = groups_[dumped.group].named;
    const bool is_listed = dumped.peer_index >= 0 && size_t(dumped.peer_index) < group.ranks.size();
    if (!is_listed && !(dumped.peer_index >= 0 && group.ranks.empty() && group.is_world())) {
      ++transfers_without_peer_;
      return;
    }
    const int peer = is_listed ? group.ranks[dumped.peer_index] : dumped.peer_index;
    if (peer == rank) {
      // Without its closing entry, or its first ones, a batch cannot be told from its neighbours.
      const bool is_whole_batch =
          !dump.omits_completed &&
          !(dump.has_wrapped && dumped.call.position == dump.calls[0].call.position);
      if (is_whole_batch) self_transfers_[{dumped.group, rank}].push_back(dumped.call);
    } else if (trace.terms[dumped.call.terms].kind == Collective::send) {
      channels_[{dumped.group, rank, peer}].sends.push_back(dumped);
    } else {
      channels_[{dumped.group, peer, rank}].receives.push_back(dumped);
    }
  }

  // The size that an all_gather shows its group to have; 0 if there is none.
  int64_t gathered_size(const ProcessGroup& group) const {
    int64_t size = 0;
    for (const auto& [rank, calls] : group.calls_of_rank) {
      for (const TracedCall& call : calls) {
        const CallTerms& terms = trace.terms[call.terms];
        const int64_t part = terms.buffers.input.value_or(0);
        const int64_t whole = terms.buffers.output.value_or(0);
        if (part == 0 || whole == 0 || !terms.info().counts_result()) continue;
        const int64_t own = whole / part;
        size = size == 0 ? own : std::min(size, own);
      }
    }
    return size;
  }

  // Whether a rank with no call of the group in its buffer may have made them all earlier.
  bool may_hide_a_member(const ProcessGroup& group) const {
    int64_t last = 0;
    for (const auto& [rank, calls] : group.calls_of_rank)
      last = std::max(last, calls.back().moment);
    return std::ranges::any_of(windows_, [&](const auto& entry) {
      return entry.second.begins_late && entry.second.first_moment >= last &&
             !group.calls_of_rank.contains(entry.first);
    });
  }

  bool lacks_a_dump(const ProcessGroup& group) const {
    if (!group.named.ranks.empty()) return false;
    if (group.named.is_world()) return gathered_size(group) > trace.rank_count;
    const int64_t size = gathered_size(group);
    const bool is_short = size == 0
                              ? group.calls_of_rank.size() == 1 && !is_each_rank_alone_somewhere_
                              : size > int64_t(group.calls_of_rank.size());
    // One call that a member lacks is a hang. Several that went through had a member to match.
    return is_short && group.calls_of_rank.begin()->second.size() > 1 && !may_hide_a_member(group);
  }

  std::vector<int> ranks_of(const ProcessGroup& group) const {
    std::vector<int> ranks = group.named.ranks;
    if (!ranks.empty()) return ranks;
    if (group.named.is_world()) {
      for (int rank = 0; rank < trace.rank_count; ++rank) ranks.push_back(rank);
      return ranks;
    }
    for (const auto& [rank, calls] : group.calls_of_rank) ranks.push_back(rank);
    return ranks;
  }

  void add_member(TracedGroup& group, int rank, std::vector<TracedCall> calls) const {
    const auto window = windows_.find(rank);
    if (window == windows_.end()) return insert_sorted(group.absent, rank);
    group.members.push_back(window->second);
    group.members.back().calls = std::move(calls);
  }

  void add_group(ProcessGroup& from) {
    if (from.calls_of_rank.empty()) return;
    TracedGroup group{label(from.named), axis_of(from.named)};
    const std::vector<int> ranks = ranks_of(from);
    if (from.named.ranks.empty()) is_inferred_ = true;
    if (from.named.ranks.empty() && !from.named.is_world()) {
      const int64_t size = gathered_size(from);
      const bool is_short = size > int64_t(ranks.size()) || (size == 0 && ranks.size() == 1);
      group.is_complete = size == int64_t(ranks.size());
      if (is_short && !may_hide_a_member(from)) {
        trace.doubts.push_back(
            text("no dump but that of {} has calls of {}, which has other members",
                 rank_ranges(ranks), group.name));
      }
      // Those that it lacks can only be among the ranks with no dump.
      const auto undumped = int64_t(trace.rank_count) - int64_t(windows_.size());
      if (is_short && std::max<int64_t>(size, 2) - int64_t(ranks.size()) == undumped)
        group.absent = absent_ranks();
    }
    if (ranks.size() == 1 && group.is_complete) return;
    for (const int rank : ranks) {
      settle(from.calls_of_rank[rank]);
      add_member(group, rank, std::move(from.calls_of_rank[rank]));
    }
    // The numbers that lost transfers took cannot be given back.
    if (from.named.counts_transfers &&
        std::ranges::any_of(group.members, &TracedMember::begins_late)) {
      line_up_collectives(group, trace);
    }
    coalesced_.show_unlike_parts(group, trace);
    // gloo's status counts a call that has failed as completed.
    if (trace.library == KnownLibrary::gloo) {
      allow_for_late_retiring(group);
    } else if (!from.named.counts_transfers) {
      add_last_finished_calls(group, from.status_of_rank);
    }
    trace.groups.push_back(std::move(group));
  }

  // gloo retires a call some time after its caller has gone on. A call that needs every member's
  // data is over if all have made it and one has retired it; one with a root may not be.
  void allow_for_late_retiring(TracedGroup& group) {
    std::map<int64_t, bool> is_over;
    for (TracedMember& member : group.members) {
      for (TracedCall& call : member.calls) {
        if (call.state != CallState::queued) continue;
        const auto [entry, is_new] = is_over.try_emplace(call.sequence);
        if (is_new) entry->second = is_retired_and_made_by_all(group, call.sequence);
        if (!entry->second) continue;
        call.state = CallState::made;
        if (!trace.terms[call.terms].info().needs_every_member) {
          trace.doubts.push_back(text("rank {} had not finished {}, though others had", member.rank,
                                      call_name(group, call.sequence)));
        }
      }
    }
  }

  static bool is_retired_and_made_by_all(const TracedGroup& group, int64_t sequence) {
    bool is_retired = false;
    for (const TracedMember& member : group.members) {
      if (member.calls.empty() || member.calls.back().sequence < sequence) return false;
      const TracedCall* own = member.find(sequence);
      is_retired = is_retired || (own && own->state == CallState::made);
    }
    return is_retired && group.absent.empty();
  }

  void add_channels() {
    std::set<int> groups_with_omitted_batches;
    for (const auto& [ends, channel] : channels_) {
      if (shows_omitted_batches(channel)) groups_with_omitted_batches.insert(std::get<0>(ends));
    }
    for (auto& [ends, channel] : channels_) {
      const auto [group, sender, receiver] = ends;
      finish_omitted_batches(channel, groups_with_omitted_batches.contains(group));
      add_channel(groups_[group].named, sender, receiver, channel);
    }
    line_up_channels(trace);
  }

  // The k-th send matches the k-th receive. Where a buffer has wrapped, k is not known.
  void add_channel(const DumpedGroup& named, int sender, int receiver, DumpedChannel& channel) {
    TracedGroup group{.name = text("from rank {} to rank {} in {}", sender, receiver, label(named)),
                      .axis = axis_of(named),
                      .is_channel = true};
    add_member(group, sender, traced(channel.sends));
    add_member(group, receiver, traced(channel.receives));
    channel = {};
    const bool has_wrapped = std::ranges::any_of(group.members, &TracedMember::begins_late);
    for (TracedMember& member : group.members) {
      settle(member.calls);
      member.begins_late = has_wrapped;
      for (size_t i = 0; i < member.calls.size(); ++i) member.calls[i].sequence = int64_t(i) + 1;
    }
    trace.groups.push_back(std::move(group));
  }

  std::vector<int> absent_ranks() const {
    std::vector<int> absent;
    for (int rank = 0; rank < trace.rank_count; ++rank) {
      if (!windows_.contains(rank)) absent.push_back(rank);
    }
    return absent;
  }

  void say_what_is_missing() {
    if (const std::vector<int> absent = absent_ranks(); !absent.empty())
      trace.doubts.insert(trace.doubts.begin(),
                          text("{} no dump", ranks_that(absent, "has", "have")));
    if (transfers_without_peer_ > 0) {
      trace.doubts.push_back(text("the dumps do not name the peer of {}",
                                  counted(transfers_without_peer_, "transfer")));
    }
    if (!ranks_with_only_active_.empty()) {
      trace.doubts.push_back(
          text("the dumps of {} leave out completed calls, as TORCH_INCLUDE_ONLY_ACTIVE=1 has it",
               rank_ranges(ranks_with_only_active_)));
    }
    for (const std::string& group : restarted_) {
      trace.notes.push_back(
          text("the numbers of {} start again, so only its latest calls are read", group));
    }
    std::vector<int> wrapped;
    for (const auto& [rank, window] : windows_) {
      if (window.begins_late && ranks_with_only_active_.empty()) wrapped.push_back(rank);
    }
    if (!wrapped.empty()) {
      trace.notes.push_back(text("the buffer has wrapped on {}, so earlier calls are not checked",
                                 rank_ranges(wrapped)));
    }
    if (is_inferred_)
      trace.notes.emplace_back("the dumps list no members for some groups; their calls stand in");
    trace.notes.emplace_back(trace.library == KnownLibrary::gloo
                                 ? "gloo's dumps show no reduction, root, send or receive"
                                 : "dumps show no reduction and no root");
  }

  std::map<int, TracedMember> windows_;  // For each rank with a dump, a member with no calls.
  std::vector<ProcessGroup> groups_;
  std::map<std::pair<std::string, std::vector<int>>, int> numbers_;
  std::map<std::tuple<int, int, int>, DumpedChannel> channels_;
  std::map<std::pair<int, int>, std::vector<TracedCall>> self_transfers_;  // By group and rank.
  CoalescedCalls coalesced_;
  std::vector<int> ranks_with_only_active_;
  std::set<std::string> restarted_;
  int64_t transfers_without_peer_ = 0;
  bool is_inferred_ = false;
  bool is_each_rank_alone_somewhere_ = false;  // As on a mesh with an axis of size 1.
};

}  // namespace

Trace trace_of_dumps(std::vector<Dump> dumps, int least_ranks) {
  return std::move(TraceBuilder(std::move(dumps), least_ranks).trace);
}

}  // namespace shardcheck::traces
