#include <algorithm>
#include <iterator>
#include <limits>
#include <set>

#include "checker/importers/account/group_layout.hpp"
#include "checker/importers/logs/log.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// Older lines have no global rank. A `[rankN]:` below the rank in the group is torchrun's local
// one.
int rank_of(const WatchdogLine& line) { return int(std::max(line.global_rank, line.group_rank)); }

// A dump signal tells only of the default group. A rank that has sent its own signal has timed out:
// in its first unfinished call, or, if it has none, in some other group. Ranks with a timeout's own
// line need no such guess.
std::vector<WatchdogLine> with_signals_as_timeouts(std::vector<WatchdogLine> lines) {
  std::set<int> timed_out;
  for (const WatchdogLine& line : lines) {
    if (line.failed != not_known) timed_out.insert(rank_of(line));
  }
  std::vector<WatchdogLine> elsewhere;
  for (WatchdogLine& line : lines) {
    if (!line.is_dump_signal || line.last_completed == not_known ||
        timed_out.contains(rank_of(line)))
      continue;
    if (line.last_enqueued > line.last_completed) {
      line.failed = line.last_completed + 1;
    } else if (line.is_own_signal) {
      elsewhere.push_back({.moment = line.moment,
                           .source_line = line.source_line,
                           .global_rank = rank_of(line),
                           .failed = 0});
    }
  }
  lines.insert(lines.end(), elsewhere.begin(), elsewhere.end());
  return lines;
}

// One timeout is told in several lines: the call in one, its group in another, and both again in
// the exception, which has no global rank.
std::vector<WatchdogLine> merged(const std::vector<WatchdogLine>& lines) {
  std::vector<WatchdogLine> all;
  std::multimap<std::pair<int64_t, int64_t>, size_t> by_call;
  for (const bool has_global_rank : {true, false}) {
    for (const WatchdogLine& line : lines) {
      if ((line.global_rank != not_known) != has_global_rank || rank_of(line) < 0) continue;
      const std::pair call(line.failed, line.group_rank);
      auto [known, end] = by_call.equal_range(call);
      known = std::find_if(known, end, [&](const auto& entry) {
        const WatchdogLine& other = all[entry.second];
        return (!has_global_rank || other.global_rank == line.global_rank) &&
               (line.group.empty() || other.group.empty() || line.group == other.group);
      });
      if (known == end) {
        by_call.emplace(call, all.size());
        all.push_back(line);
        continue;
      }
      WatchdogLine& kept = all[known->second];
      if (kept.terms == 0 && line.terms != 0)
        std::tie(kept.terms, kept.source_line) = std::pair(line.terms, line.source_line);
      if (kept.group.empty()) {
        kept.group = line.group;
        kept.is_world = line.is_world;
        kept.is_group_name_local = line.is_group_name_local;
      }
    }
  }
  return all;
}

// A line that names no group joins the one named group that has its sequence number, or else the
// other such lines with that number.
void name_groups(std::vector<WatchdogLine>& lines) {
  std::map<int64_t, std::map<std::string, WatchdogLine>> named;
  for (const WatchdogLine& line : lines) {
    if (!line.group.empty()) named[line.failed].try_emplace(line.group, line);
  }
  for (WatchdogLine& line : lines) {
    if (!line.group.empty()) continue;
    const auto& groups = named[line.failed];
    line.is_world = groups.size() == 1 && groups.begin()->second.is_world;
    line.is_group_name_local = groups.size() != 1 || groups.begin()->second.is_group_name_local;
    if (groups.size() == 1) line.group = groups.begin()->first;
  }
}

// PyTorch numbers a group's transfers apart from its collectives, and each rank counts only its
// own. A batch with no size may be of either.
enum class WorkSort : uint8_t { collective, batch, transfer };

WorkSort sort_of(const CallTerms& terms) {
  if (terms.is_transfer()) return WorkSort::transfer;
  return is_coalesced(terms) && !terms.buffers.input ? WorkSort::batch : WorkSort::collective;
}

class WatchdogImporter {
 public:
  explicit WatchdogImporter(const Log& log) : log_(log) {
    find_other_victims();
    trace.terms = log.terms;
    trace.lines = log.lines;
    std::vector<WatchdogLine> lines = merged(with_signals_as_timeouts(log.watchdog));
    name_groups(lines);
    std::map<std::pair<std::string, int64_t>, std::vector<WatchdogLine>> by_group;
    for (const WatchdogLine& line : lines) {
      by_group[{line.group, line.group.empty() ? line.failed : 0}].push_back(line);
      trace.rank_count = std::max(trace.rank_count, rank_of(line) + 1);
    }
    for (const auto& [key, own] : by_group) {
      if (is_one_group(own)) {
        add_each_sort(own);
      } else {
        for (const WatchdogLine& line : own) add_each_sort({line});
      }
    }
    if (trace.groups.empty())
      trace.doubts.emplace_back("the watchdog's lines do not show the call that timed out");
  }

  Trace trace{.source = TraceSource::log, .library = KnownLibrary::nccl};

 private:
  // A rank that waits for something else, or has lost a peer before any timeout, is not silent.
  void find_other_victims() {
    const std::vector<Incident>& incidents = log_.account.incidents();
    const auto timeout = std::ranges::find(incidents, Symptom::timeout, &Incident::symptom);
    for (const Incident& one : incidents) {
      const bool is_early = timeout == incidents.end() || !precedes(timeout->quote, one.quote);
      const bool waits = is_wait(one.symptom) && one.symptom != Symptom::stuck_watchdog &&
                         (one.symptom != Symptom::timeout || !has(one.quote.words, "atchdog"));
      if (one.is_sure && (waits || (is_networks(one.symptom) && is_early)))
        other_victims_.insert(one.who.rank);
    }
    for (const WatchdogLine& line : log_.watchdog) {
      if (line.failed != not_known || line.is_dump_signal) other_victims_.erase(rank_of(line));
    }
    for (const Handle& handle : log_.handles) {
      world_size_ = std::max(world_size_, handle.size);
      if (handle.has_init()) initialised_.emplace(handle.size, handle.index);
    }
  }

  // Two ranks with one number in their group are in two groups, and who is with whom is not known.
  // So it is if their numbers are in another order than their global ranks. Even a GUID may name
  // several, as groups that were split together have shared one.
  static bool is_one_group(const std::vector<WatchdogLine>& lines) {
    std::set<std::pair<int64_t, int>> places;  // In the group, and in the world.
    std::map<int64_t, int> rank_at;
    for (const WatchdogLine& line : lines) {
      if (line.is_world) continue;
      if (line.group_rank != not_known && line.global_rank >= line.group_rank)
        places.emplace(line.group_rank, rank_of(line));
      if (line.is_group_name_local &&
          rank_at.try_emplace(line.group_rank, rank_of(line)).first->second != rank_of(line))
        return false;
    }
    return std::ranges::adjacent_find(places, [](const auto& a, const auto& b) {
             return a.first == b.first || a.second >= b.second;
           }) == places.end();
  }

  void add_each_sort(const std::vector<WatchdogLine>& lines) {
    std::map<WorkSort, std::vector<WatchdogLine>> by_sort;
    for (const WatchdogLine& line : lines) {
      if (line.failed != not_known) by_sort[sort_of(trace.terms[line.terms])].push_back(line);
    }
    if (by_sort.empty()) return;
    // The first sort takes in the ranks that are silent, or that only say how far they got.
    std::ranges::copy_if(lines, std::back_inserter(by_sort.begin()->second),
                         [](const WatchdogLine& line) { return line.failed == not_known; });
    for (const auto& [sort, own] : by_sort) add_group(own, sort, sort == by_sort.begin()->first);
  }

  void add_group(const std::vector<WatchdogLine>& lines, WorkSort sort, bool has_silent_ranks) {
    std::map<int, TracedMember> members;
    for (const WatchdogLine& line : lines) {
      if (line.failed == not_known) continue;
      TracedMember& member =
          members.try_emplace(rank_of(line), TracedMember{rank_of(line)}).first->second;
      if (!member.calls.empty() && member.calls.back().sequence <= line.failed) continue;
      const int position = int(std::min<int64_t>(line.moment, std::numeric_limits<int>::max()));
      member.calls = {{.sequence = line.failed,
                       .moment = line.moment,
                       .position = position,
                       .terms = line.terms,
                       .line = line.source_line,
                       .state = line.is_dump_signal && !line.is_own_signal ? CallState::queued
                                                                           : CallState::timed_out}};
      if (line.is_dump_signal && line.last_completed > 0) {
        member.calls.insert(
            member.calls.begin(),
            {.sequence = line.last_completed, .position = -1, .state = CallState::finished});
      }
      member.begins_late = member.ends_early = true;
    }
    if (members.empty()) return;
    // A rank that has not timed out itself may tell how far it got, when asked for its dump.
    for (const WatchdogLine& line : lines) {
      if (line.failed != not_known || line.last_enqueued == not_known) continue;
      const TracedCall last{.sequence = line.last_enqueued,
                            .moment = line.moment,
                            .line = line.source_line,
                            .state = line.last_completed == line.last_enqueued ? CallState::finished
                                                                               : CallState::made};
      members.try_emplace(
          rank_of(line), TracedMember{.rank = rank_of(line), .calls = {last}, .begins_late = true});
    }
    TracedGroup group{lines[0].group.empty() ? "an unnamed group" : lines[0].group};
    const int64_t size = size_of_group(lines);
    if (lines[0].is_world) trace.rank_count = std::max(trace.rank_count, int(size));
    if (has_silent_ranks) add_silent_ranks(group, members, lines, size);
    group.is_complete =
        sort != WorkSort::transfer && int64_t(members.size() + group.absent.size()) == size;
    for (auto& [rank, member] : members) group.members.push_back(std::move(member));
    trace.groups.push_back(std::move(group));
  }

  // The members that the group must have, and that say nothing, until they are as many as the rest.
  std::vector<int> silent_ranks(const std::map<int, TracedMember>& members,
                                const std::vector<WatchdogLine>& lines, int64_t size) const {
    GroupLayout layout;
    if (lines[0].is_world) layout.add(1, 1);
    for (const WatchdogLine& line : lines) {
      layout.add(line.group_rank, line.is_world ? line.group_rank : line.global_rank);
      size = std::max(size, line.group_rank + 1);
    }
    // A group that has most of the first ranks has the last ones too.
    const int least = log_.account.least_ranks();
    if (lines[0].is_world || (size_of_group(lines) == not_known && layout.rank_of(1) == 1 &&
                              2 * std::ssize(members) > least))
      size = std::max<int64_t>(size, least);
    std::vector<int> silent;
    for (int64_t index = 0; index < size && silent.size() < members.size(); ++index) {
      const std::optional<int> rank = layout.rank_of(index);
      if (!rank) return {};
      if (!members.contains(*rank) && !other_victims_.contains(*rank)) silent.push_back(*rank);
    }
    return silent;
  }

  // A silent rank is to blame only if the log would have its timeout.
  void add_silent_ranks(TracedGroup& group, std::map<int, TracedMember>& members,
                        const std::vector<WatchdogLine>& lines, int64_t size) {
    if (log_.account.has_folded_failures || (!lines[0].is_world && members.size() < 2)) return;
    const std::vector<int> silent = silent_ranks(members, lines, size);
    if (silent.empty() || silent.size() >= members.size()) return;
    if (std::ranges::all_of(silent, [&](int rank) {
          return log_.account.covers(rank) ||
                 (size == world_size_ && initialised_.contains({size, rank}));
        })) {
      for (const int rank : silent) members.emplace(rank, TracedMember{rank});
    } else {
      trace.notes.push_back(
          text("the log shows no timeout of {} in {}, which means nothing unless it is the whole "
               "job's output",
               rank_ranges(silent), group.name));
    }
  }

  int64_t size_of_group(const std::vector<WatchdogLine>& lines) const {
    for (const WatchdogLine& line : lines) {
      const CallTerms& terms = trace.terms[line.terms];
      const auto [part, whole] =
          std::minmax({terms.buffers.input.value_or(0), terms.buffers.output.value_or(0)});
      const bool shows_size = terms.info().splits_operand != terms.info().joins_result;
      if (shows_size && part > 0 && whole > part && whole / part <= most_ranks) return whole / part;
    }
    if (!lines[0].is_world) return not_known;
    return world_size_ >= trace.rank_count ? world_size_ : not_known;
  }

  const Log& log_;
  std::set<int64_t> other_victims_;
  std::set<std::pair<int64_t, int64_t>> initialised_;  // Communicators' sizes, and members.
  int64_t world_size_ = not_known;
};

}  // namespace

Trace trace_of_watchdog_lines(const Log& log) { return std::move(WatchdogImporter(log).trace); }

}  // namespace shardcheck::traces
