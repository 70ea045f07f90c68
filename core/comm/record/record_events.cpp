#include "core/comm/record/record_events.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

// A record counts the whole buffer, but findings give the sizes that the user's code passed.
CallTerms with_buffers(const RecordedCall& call) {
  CallTerms terms = call.terms;
  const KindInfo& info = terms.info();
  const auto members = int(call.group->size());
  const int64_t count = terms.count.value_or(0);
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

class RecordEvents {
 public:
  explicit RecordEvents(const Record& record) {
    histories.rank_count = record.mesh.rank_count();
    for (const auto& [rank, own] : record.ranks) add_rank(rank, own);
  }

  Histories histories;
  Numbering<SourceLine> lines;

 private:
  // A communicator's name and its ranks, to which the reader gives one address if they are equal.
  using Communicator = std::pair<std::string_view, const std::vector<int>*>;

  // What is kept of the rank being added.
  struct RankNumbers {
    std::map<int, int> membership_of_group;
    std::map<std::pair<Communicator, int>, int> streams;  // By peer, too, or else -1.
    std::multimap<size_t, int> waits;  // The Starts to wait for, by the calls before the wait.
    int starts = 0;
  };

  int group_of(int rank, const RecordedCall& call) {
    const std::vector<int> ends =
        call.is_transfer() ? call.matched_ranks(rank) : std::vector<int>{};
    const auto [entry, is_new] = groups_.try_emplace({{call.communicator, call.group.get()}, ends},
                                                     int(histories.groups.size()));
    if (!is_new) return entry->second;
    CallGroup group{
        .ranks = call.matched_ranks(rank), .is_channel = call.is_transfer(), .axis = call.axis};
    if (group.is_channel) {
      group.name = text("from rank {} to rank {}", ends[0], ends[1]);
    } else {
      std::vector<int> sorted = group.ranks;
      std::ranges::sort(sorted);
      group.name =
          text("the {}group of {}", call.axis.empty() ? "" : call.axis + " ", rank_ranges(sorted));
    }
    histories.groups.push_back(std::move(group));
    return entry->second;
  }

  Start start_of(const RecordedCall& call, bool is_alone, RankHistory& own, RankNumbers& numbers) {
    const int group = group_of(own.rank, call);
    const auto [membership, is_new] =
        numbers.membership_of_group.try_emplace(group, int(own.memberships.size()));
    if (is_new) {
      const std::vector<int>& ranks = histories.groups[group].ranks;
      const auto index = int(std::ranges::find(ranks, own.rank) - ranks.begin());
      own.memberships.push_back({group, index, int(ranks.size())});
    }
    const std::pair stream(Communicator(call.communicator, call.group.get()),
                           call.is_transfer() && is_alone ? call.peer : -1);
    return {
        .terms = histories.terms.number(with_buffers(call)),
        .group = membership->second,
        .stream = numbers.streams.try_emplace(stream, int(numbers.streams.size())).first->second,
        .line = lines.number(call.source)};
  }

  void add_rank(int rank, const RankRecord& record) {
    RankHistory own{rank, int(histories.distinct.size())};
    History history{.ending = record.end.finished() ? Ending::finished : Ending::cut_short};
    RankNumbers numbers;
    const std::vector<RecordedCall>& calls = record.calls;
    for (size_t first = 0, end = 0; first < calls.size(); first = end) {
      for (end = first + 1; end < calls.size() && calls[end - 1].batched_with_next;) ++end;
      const size_t events_before = history.events.size();
      for (size_t i = first; i < end; ++i) {
        const RecordedCall& call = calls[i];
        const bool needs_others = call.is_transfer() ? call.peer != rank : call.group->size() > 1;
        if (!needs_others) continue;
        if (history.events.size() > events_before)
          std::get<Start>(history.events.back()).batched_with_next = true;
        history.events.emplace_back(start_of(call, end == first + 1, own, numbers));
        if (call.blocking || call.calls_before_wait)
          numbers.waits.emplace(i + 1 + call.calls_before_wait.value_or(0), numbers.starts);
        ++numbers.starts;
      }
      for (auto wait = numbers.waits.begin(); wait != numbers.waits.end() && wait->first <= end;
           wait = numbers.waits.erase(wait))
        history.events.emplace_back(Wait{wait->second});
    }
    histories.ranks.push_back(std::move(own));
    histories.distinct.push_back(std::move(history));
  }

  std::map<std::pair<Communicator, std::vector<int>>, int> groups_;  // By a channel's ends, too.
};

}  // namespace

Trace play_record(const Record& record, Ordering ordering) {
  RecordEvents events(record);
  Trace trace = play(events.histories, {.ordering = ordering}).trace;
  trace.source = TraceSource::record;
  trace.lines = std::move(events.lines);
  if (const std::vector<int> cut = record.ranks_cut_short(); !cut.empty())
    trace.doubts.push_back(text("the record is cut short on {}", rank_ranges(cut)));
  if (record.partial) {
    trace.notes.push_back(text("only {} of {} are held against each other",
                               rank_ranges(record.ranks_held()), record.mesh.rank_count()));
  }
  return trace;
}

}  // namespace shardcheck
