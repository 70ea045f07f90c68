#include "core/comm/record/record_events.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

// A record counts the whole buffer, but findings give the sizes that the user's code passed.
CallTerms with_buffers(CallTerms terms, const RecordedCall& call) {
  if (!terms.count) return terms;
  const KindInfo& info = terms.info();
  const auto members = int(call.group->size());
  const int64_t count = *terms.count;
  terms.buffers = info.buffers(count, members);
  if (info.splits_operand && info.joins_result) {
    terms.counts_may_differ = true;
    if (terms.sent.empty()) terms.sent.assign(members, count / members);
    if (terms.received.empty()) terms.received.assign(members, count / members);
    terms.buffers.output =
        std::accumulate(terms.received.begin(), terms.received.end(), int64_t{0}, capped_sum);
  }
  return terms;
}

// NCCL makes a call of its own for each tensor of a coalesced one.
std::vector<CallTerms> terms_of_each(const RecordedCall& call) {
  if (call.coalesced.empty()) return {with_buffers(call.terms, call)};
  std::vector<CallTerms> each;
  for (const CoalescedTensor& tensor : call.coalesced) {
    CallTerms terms = call.terms.essentials();
    terms.dtype = tensor.dtype;
    terms.count = tensor.count;
    each.push_back(with_buffers(std::move(terms), call));
  }
  return each;
}

std::vector<int> sorted(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  return ranks;
}

std::string name_of_group(const RecordedCall& call) {
  return text("the {}group of {}", call.axis.empty() ? "" : call.axis + " ",
              rank_ranges(sorted(*call.group)));
}

// A process group's name and ranks, to which the reader gives one address if they are equal. For
// the communicator of two members' lone transfers, also those two.
struct Communicator {
  std::string_view name = {};
  const std::vector<int>* ranks = nullptr;
  std::vector<int> pair = {};
  auto operator<=>(const Communicator&) const = default;
};

struct GroupKey {
  GroupRole role = GroupRole::calls;
  Communicator communicator = {};
  std::vector<int> ends = {};  // Of a channel.
  auto operator<=>(const GroupKey&) const = default;
};

// What the ranks' events share.
struct JobEvents {
  Histories histories;
  Numbering<SourceLine> lines;
  std::map<GroupKey, int> groups;
};

class RankEvents {
 public:
  RankEvents(JobEvents& job, const RecordRules& rules, int rank, const RankRecord& record)
      : job_(job),
        rules_(rules),
        record_(record),
        own_{.rank = rank, .history = int(job.histories.distinct.size())},
        history_{.ending = record.end.finished() ? Ending::finished : Ending::cut_short} {}

  /// Adds the rank to the job, and gives the origin of each of its batches.
  std::vector<CallOrigin> add() && {
    const std::span<const RecordedCall> calls = record_.calls;
    for (size_t end = 0; calls_before_ < calls.size(); calls_before_ = end) {
      for (++end; end < calls.size() && calls[end - 1].batched_with_next;) ++end;
      add_creations();
      add_batch(calls.subspan(calls_before_, end - calls_before_));
      for (auto wait = waits_.begin(); wait != waits_.end() && wait->first <= end;
           wait = waits_.erase(wait))
        history_.events.emplace_back(Wait{wait->second});
    }
    add_creations();
    add_batch(record_.unended_batch);
    job_.histories.ranks.push_back(std::move(own_));
    job_.histories.distinct.push_back(std::move(history_));
    return std::move(origins_);
  }

 private:
  // A transfer to oneself needs its other half too. But a spec's shift along an axis of one rank
  // has nothing to do.
  static bool needs_match(const RecordedCall& call) {
    return call.group->size() > 1 || (call.is_transfer() && call.connects != Connects::unknown);
  }

  Communicator communicator_of(const RecordedCall& call) const {
    Communicator communicator{.name = call.communicator, .ranks = call.group.get()};
    const bool is_lone = call.connects == Connects::unknown
                             ? batch_size_ == 1
                             : call.connects == Connects::on_first_use && !call.is_in_batch;
    if (call.is_transfer() && is_lone) communicator.pair = sorted({own_.rank, call.peer});
    return communicator;
  }

  // The rank's membership of a group, which `make_group` makes if no rank has come to it yet.
  template <class MakeGroup>
  int membership(const GroupKey& key, const MakeGroup& make_group) {
    std::vector<CallGroup>& groups = job_.histories.groups;
    const auto [group, is_new] = job_.groups.try_emplace(key, int(groups.size()));
    if (is_new) groups.push_back(make_group());
    return membership(group->second, groups[group->second].ranks);
  }

  int membership(int group, const std::vector<int>& ranks, bool is_last_place = false) {
    const auto [entry, is_new] =
        memberships_.try_emplace({group, is_last_place}, int(own_.memberships.size()));
    if (is_new) {
      const auto index = is_last_place
                             ? ranks.size() - 1
                             : size_t(std::ranges::find(ranks, own_.rank) - ranks.begin());
      own_.memberships.push_back({group, int(index), int(ranks.size())});
    }
    return entry->second;
  }

  int membership_for_transfer(const RecordedCall& call, Communicator communicator) {
    if (call.connects == Connects::unknown || !rules_.separates_lone_transfers)
      communicator.pair.clear();
    const std::vector<int> ends = call.matched_ranks(own_.rank);
    const int own = membership({.communicator = std::move(communicator), .ends = ends}, [&] {
      return CallGroup{.ranks = ends,
                       .is_channel = true,
                       .name = text("from rank {} to rank {}", ends[0], ends[1]),
                       .axis = call.axis};
    });
    // A rank that is its own peer is both members of the channel.
    if (call.peer != own_.rank || call.terms.kind == Collective::send) return own;
    return membership(own_.memberships[own].group, ends, /*is_last_place=*/true);
  }

  int membership_for_collective(const RecordedCall& call, const Communicator& communicator) {
    return membership({.communicator = communicator}, [&] {
      return CallGroup{
          .ranks = *call.group,
          .name = name_of_group(call),
          .axis = call.axis,
          .is_ordered = rules_.orders_collectives && call.connects != Connects::unknown};
    });
  }

  Start start_of(const RecordedCall& call, const CallTerms& terms, int group, GroupKey stream) {
    return {.terms = job_.histories.terms.number(terms),
            .group = group,
            .stream = streams_.try_emplace(std::move(stream), int(streams_.size())).first->second,
            .line = job_.lines.number(call.source)};
  }

  // A step that the host takes on behalf of `call`. No stream holds it up.
  void add_host_step(const RecordedCall& call, GroupRole role, int group, bool blocks) {
    origins_.push_back({&call, calls_before_});
    history_.events.emplace_back(
        start_of(call, with_buffers(call.terms, call), group, {.role = role}));
    if (blocks) history_.events.emplace_back(Wait{starts_});
    ++starts_;
  }

  void connect(const RecordedCall& call, const Communicator& communicator) {
    const std::vector<int>& pair = communicator.pair;
    if (pair.empty() ? call.group->size() == 1 : call.peer == own_.rank) return;
    const int group =
        membership({.role = GroupRole::connection, .communicator = communicator}, [&] {
          return CallGroup{
              .ranks = pair.empty() ? *call.group : pair,
              .is_channel = !pair.empty(),
              .name = pair.empty() ? name_of_group(call)
                                   : text("the communicator of ranks {} and {}", pair[0], pair[1]),
              .axis = call.axis,
              .role = GroupRole::connection};
        });
    add_host_step(call, GroupRole::connection, group, /*blocks=*/true);
  }

  // PyTorch numbers its groups by counting them, so all ranks of the job must make each.
  void add_creations() {
    const std::vector<GroupCreation>& creations = record_.creations;
    for (; creations_ < creations.size() && creations[creations_].calls_before <= calls_before_;
         ++creations_) {
      const RecordedCall& call = creations[creations_].call;
      const GroupCreation::Awaits awaits = creations[creations_].awaits;
      const int group = membership({.role = GroupRole::creation}, [&] {
        std::vector<int> everyone(job_.histories.rank_count);
        std::iota(everyone.begin(), everyone.end(), 0);
        return CallGroup{.ranks = std::move(everyone), .role = GroupRole::creation};
      });
      add_host_step(call, GroupRole::creation, group, awaits == GroupCreation::Awaits::all);
      if (awaits == GroupCreation::Awaits::members && contains(*call.group, own_.rank))
        connect(call, {.ranks = call.group.get()});
    }
  }

  void add_batch(std::span<const RecordedCall> batch) {
    batch_size_ = batch.size();
    for (const RecordedCall& call : batch) {
      // A record that begins late does not show which use is the first.
      if (!rules_.first_use_blocks || call.connects != Connects::on_first_use ||
          record_.begins_late)
        continue;
      if (const auto [communicator, is_new] = used_.insert(communicator_of(call)); is_new)
        connect(call, *communicator);
    }
    const int starts_before = starts_;
    for (size_t i = 0; i < batch.size(); ++i) {
      const RecordedCall& call = batch[i];
      if (!needs_match(call)) continue;
      const Communicator communicator = communicator_of(call);
      const int group = call.is_transfer() ? membership_for_transfer(call, communicator)
                                           : membership_for_collective(call, communicator);
      for (const CallTerms& terms : terms_of_each(call)) {
        if (starts_ == starts_before) {
          origins_.push_back({&call, calls_before_});
        } else {
          std::get<Start>(history_.events.back()).batched_with_next = true;
        }
        history_.events.emplace_back(start_of(call, terms, group, {.communicator = communicator}));
        if (call.blocking || call.calls_before_wait)
          waits_.emplace(calls_before_ + i + 1 + call.calls_before_wait.value_or(0), starts_);
        ++starts_;
      }
    }
  }

  JobEvents& job_;
  const RecordRules& rules_;
  const RankRecord& record_;
  RankHistory own_;
  History history_;
  std::vector<CallOrigin> origins_;
  std::map<std::pair<int, bool>, int> memberships_;
  std::map<GroupKey, int> streams_;
  std::set<Communicator> used_;
  std::multimap<size_t, int> waits_;  // The Starts to wait for, by the calls before the wait.
  // Of the batch being added.
  size_t calls_before_ = 0;
  size_t batch_size_ = 0;
  size_t creations_ = 0;
  int starts_ = 0;
};

// Connecting is of interest only where a rank is stuck in it.
bool is_finished_connection(const TracedGroup& group) {
  return group.role == GroupRole::connection &&
         std::ranges::all_of(group.members, [](const TracedMember& member) {
           return member.calls.empty() || !is_unfinished(member.calls.back().state);
         });
}

// A rank that has made a group and gone on does not wait for ranks that are stuck on their way to
// making it too.
void excuse_late_creations(TracedGroup& group, const Record& record) {
  size_t made_by_all = SIZE_MAX;
  for (const auto& [rank, own] : record.ranks) {
    if (own.end.finished()) made_by_all = std::min(made_by_all, own.creations.size());
  }
  for (TracedMember& member : group.members) {
    const std::vector<GroupCreation>& creations = record.ranks.at(member.rank).creations;
    for (size_t i = 0; i < std::min(member.calls.size(), made_by_all); ++i) {
      if (creations[i].awaits != GroupCreation::Awaits::all)
        member.calls[i].state = CallState::finished;
    }
  }
}

}  // namespace

PlayedRecord play_record(const Record& record, const RecordRules& rules) {
  PlayedRecord played;
  JobEvents job;
  job.histories.rank_count = record.mesh.rank_count();
  for (const auto& [rank, own] : record.ranks)
    played.origins[rank] = RankEvents(job, rules, rank, own).add();
  Trace& trace = played.trace = play(job.histories, {.ordering = rules.ordering}).trace;
  std::erase_if(trace.groups, is_finished_connection);
  for (TracedGroup& group : trace.groups) {
    if (group.role == GroupRole::creation) excuse_late_creations(group, record);
  }
  trace.source = TraceSource::record;
  trace.lines = std::move(job.lines);
  if (const std::vector<int> cut = record.ranks_cut_short(); !cut.empty())
    trace.doubts.push_back(text("the record is cut short on {}", rank_ranges(cut)));
  if (record.partial) {
    trace.notes.push_back(text("only {} of {} are held against each other",
                               rank_ranges(record.ranks_held()), record.mesh.rank_count()));
  }
  return played;
}

}  // namespace shardcheck
