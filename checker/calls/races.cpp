#include "checker/calls/races.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "checker/calls/race_wording.hpp"
#include "checker/calls/stream_order.hpp"
#include "core/base/text.hpp"

namespace shardcheck::traces {
namespace {

// Plays one rank's timeline.
class RaceFinder {
 public:
  using Access = Timeline::Access;

  explicit RaceFinder(const Timeline& timeline) : order_(timeline) {
    for (const Timeline::Entry& entry : timeline.entries) std::visit(*this, entry);
  }

  std::vector<Race> races;

  void operator()(const Timeline::RecordEvent& event) { order_.record(event); }
  void operator()(const Timeline::WaitEvent& event) { order_.wait(event); }

  void operator()(const Access& access) {
    std::vector<const Access*>& open = open_accesses_[access.buffer];
    for (const Access*& earlier : open) {
      if (!conflict(*earlier, access)) continue;
      races.push_back({cause_of(*earlier, access), earlier, access.op, access.writes});
      earlier = nullptr;  // Its other races would only repeat this one.
    }
    std::erase_if(open, [&](const Access* earlier) {
      return !earlier || order_.is_over(earlier->op) || stands_for(access, *earlier);
    });
    open.push_back(&access);
  }

  // The caching allocator hands a freed block to its own stream at once, but for one that
  // `record_stream` has marked, which it keeps until those streams have done their work so far.
  // NCCL's process group holds or marks the buffers of an asynchronous call by itself.
  void operator()(const Timeline::Free& freed) {
    for (const Access* use : open_accesses_[freed.buffer]) {
      const auto awaits = [&](int stream) { return order_.precedes(use->op, stream); };
      if (use->kind == Access::Kind::op && !awaits(freed.stream) &&
          std::ranges::none_of(freed.recorded_streams, awaits))
        freed_in_use_[freed.stream].emplace(freed.time, use);
    }
    open_accesses_.erase(freed.buffer);
  }

  // Sizes do not matter: blocks are split and merged, and a real job's are not those of its test.
  void operator()(const Timeline::Reuse& reuse) {
    std::multimap<int64_t, const Access*>& freed = freed_in_use_[reuse.op.stream];
    for (auto one = freed.begin(); one != freed.end() && one->first < reuse.op.time;
         one = freed.erase(one)) {
      if (!order_.precedes(one->second->op, reuse.op.stream))
        races.push_back({RaceCause::freed_in_use, one->second, reuse.op, true});
    }
  }

 private:
  bool conflict(const Access& earlier, const Access& later) const {
    return (earlier.writes || later.writes) && !order_.precedes(earlier.op, later.op.stream) &&
           overlap(earlier.footprint, later.footprint);
  }

  // Whether all that could race with `earlier` from now on races with `later`, too.
  static bool stands_for(const Access& later, const Access& earlier) {
    return later.op.stream == earlier.op.stream && later.op.time >= earlier.op.time &&
           (later.writes || !earlier.writes) && later.footprint == earlier.footprint;
  }

  RaceCause cause_of(const Access& earlier, const Access& later) const {
    if (earlier.kind == Access::Kind::call) return RaceCause::missing_wait;
    if (earlier.kind == Access::Kind::allocation) return RaceCause::allocated_in_use;
    return order_.is_host(later.op.stream) ? RaceCause::unfinished_copy : RaceCause::unordered;
  }

  StreamOrder order_;
  std::unordered_map<int64_t, std::vector<const Access*>> open_accesses_;  // By buffer.
  /// By the stream that may reuse their memory, and the time of the free.
  std::map<int, std::multimap<int64_t, const Access*>> freed_in_use_;
};

}  // namespace

std::vector<Finding> find_races(const Record& record) {
  std::vector<Finding> findings;
  std::map<std::pair<RaceCause, SourceLine>, size_t> finding_at;
  for (const auto& [rank, own] : record.ranks) {
    const RaceFinder finder(own.timeline);
    for (const Race& race : finder.races) {
      const auto [entry, is_new] =
          finding_at.try_emplace({race.cause, line_to_change(race, own.timeline)}, findings.size());
      if (is_new) findings.push_back(finding_of(race, own.timeline));
      std::vector<int>& ranks = findings[entry->second].ranks;
      if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
    }
  }
  for (Finding& finding : findings) finding.headline += ", on " + rank_ranges(finding.ranks);
  return findings;
}

}  // namespace shardcheck::traces
