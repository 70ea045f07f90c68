#include <algorithm>
#include <iterator>
#include <limits>
#include <set>

#include "checker/importers/logs/log.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// Older lines have no global rank. A `[rankN]:` below the rank in the group is torchrun's local
// one.
int rank_of(const WatchdogLine& line) { return int(std::max(line.global_rank, line.group_rank)); }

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
    trace.terms = log.terms;
    trace.lines = log.lines;
    std::vector<WatchdogLine> lines = merged(log.watchdog);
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
    if (log.has_folded_timeouts) {
      trace.notes.emplace_back(
          "repeated lines are folded into one, which hides some ranks' timeouts "
          "(under Ray, set RAY_DEDUP_LOGS=0)");
    }
    if (trace.groups.empty())
      trace.doubts.emplace_back("the watchdog's lines do not show the call that timed out");
  }

  Trace trace{.source = TraceSource::log, .library = KnownLibrary::nccl};

 private:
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
      if (!member.calls.empty() && member.calls[0].sequence <= line.failed) continue;
      const int position = int(std::min<int64_t>(line.moment, std::numeric_limits<int>::max()));
      member.calls = {{.sequence = line.failed,
                       .moment = line.moment,
                       .position = position,
                       .terms = line.terms,
                       .line = line.source_line,
                       .state = CallState::timed_out}};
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
    const bool has_global_numbers = std::ranges::all_of(
        lines, [](const WatchdogLine& line) { return rank_of(line) == line.group_rank; });
    if (has_silent_ranks && (lines[0].is_world || (has_global_numbers && size == world_size())))
      add_silent_ranks(group, members, size);
    group.is_complete =
        sort != WorkSort::transfer && int64_t(members.size() + group.absent.size()) == size;
    for (auto& [rank, member] : members) group.members.push_back(std::move(member));
    trace.groups.push_back(std::move(group));
  }

  // A silent rank is to blame only if the log is whole: it runs to the job's end, or that rank has
  // some line in it.
  void add_silent_ranks(TracedGroup& group, std::map<int, TracedMember>& members, int64_t size) {
    const int known_size = int(std::max<int64_t>(size, members.rbegin()->first + 1));
    std::vector<int> silent;
    for (int rank = 0; rank < known_size; ++rank) {
      if (!members.contains(rank)) silent.push_back(rank);
    }
    const bool is_whole = !log_.has_folded_timeouts && silent.size() < members.size() &&
                          std::ranges::all_of(silent, [&](int rank) {
                            return log_.has_launchers_end ||
                                   std::ranges::binary_search(log_.ranks_heard, rank) ||
                                   std::ranges::any_of(log_.handles, [&](const Handle& handle) {
                                     return handle.size == size && handle.index == rank;
                                   });
                          });
    if (is_whole) {
      for (const int rank : silent) members.emplace(rank, TracedMember{rank});
    } else if (!silent.empty() && !log_.has_folded_timeouts) {
      trace.notes.push_back(
          text("the log shows no timeout of {} in {}; if it is the whole job's "
               "log, look there first",
               rank_ranges(silent), group.name));
    }
  }

  int64_t world_size() const {
    int64_t size = not_known;
    for (const Handle& handle : log_.handles) size = std::max(size, handle.size);
    return size;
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
    return world_size() >= trace.rank_count ? world_size() : not_known;
  }

  const Log& log_;
};

}  // namespace

Trace trace_of_watchdog_lines(const Log& log) { return std::move(WatchdogImporter(log).trace); }

}  // namespace shardcheck::traces
