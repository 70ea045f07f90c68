#include "real/job/progress.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck::real {

void Progress::begin(int rank, std::string task) { ranks_[rank] = {std::move(task), {}, {}}; }

void Progress::entered(int rank, const RecordedCall& call) {
  const Queue queue = !call.is_transfer() ? *call.group
                      : call.op == "send" ? Queue{-1, rank, call.peer}
                                          : Queue{-1, call.peer, rank};
  Rank& own = ranks_[rank];
  own.pending.push_back({call, queue, ++own.calls_made[queue]});
}

void Progress::done(int rank) {
  ranks_[rank].task.clear();
  left(rank);
}

bool Progress::is_idle() const {
  return std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.task.empty(); });
}

std::vector<int> Progress::awaited_by(int rank) const {
  std::vector<int> absent;
  for (const Pending& pending : ranks_[rank].pending) {
    for (const int other : pending.queue) {
      if (other < 0 || other == rank) continue;
      const auto made = ranks_[other].calls_made.find(pending.queue);
      if (made == ranks_[other].calls_made.end() || made->second < pending.number)
        insert_sorted(absent, other);
    }
  }
  return absent;
}

std::vector<int> Progress::laggards() const {
  std::vector<int> busy;
  std::vector<int> awaited;
  for (int rank = 0; rank < int(ranks_.size()); ++rank) {
    if (!ranks_[rank].task.empty()) busy.push_back(rank);
    for (const int other : awaited_by(rank)) insert_sorted(awaited, other);
  }
  std::erase_if(awaited, [&](int rank) { return !awaited_by(rank).empty(); });
  return awaited.empty() ? busy : awaited;
}

std::string Progress::place_of(int rank) const {
  const Rank& own = ranks_[rank];
  if (own.pending.empty()) return own.task.empty() ? "idle" : own.task;
  return "in " + with_origin(own.pending.back().call);
}

std::string Progress::whereabouts() const {
  constexpr size_t most_lines = 6;
  std::map<std::string, std::vector<int>> by_place;
  for (int rank = 0; rank < int(ranks_.size()); ++rank) by_place[place_of(rank)].push_back(rank);
  std::string lines;
  size_t shown = 0;
  for (const auto& [place, ranks] : by_place) {
    if (shown++ < most_lines) lines += text("\n  {}: {}", rank_ranges(ranks), place);
  }
  return shown > most_lines ? lines + text("\n  and {} more", shown - most_lines) : lines;
}

Finding Progress::blame(const std::vector<int>& ranks, const std::string& what) const {
  const int first = ranks.front();
  Finding finding{FindingKind::hang,
                  text("{} {}\nRank {} was {}.", rank_ranges(ranks), what, first, place_of(first))};
  finding.ranks = ranks;
  // The call that is held up: the rank's own, or one in which others wait for it.
  const Rank* held_up = ranks_[first].pending.empty() ? nullptr : &ranks_[first];
  for (int rank = 0; !held_up && rank < int(ranks_.size()); ++rank) {
    if (contains(awaited_by(rank), first)) held_up = &ranks_[rank];
  }
  if (held_up) {
    const RecordedCall& call = held_up->pending.back().call;
    finding.location = locate(call.source);
    finding.tensor = call.tensor();
    finding.step = call.step;
    finding.axis = call.communicator;
  }
  finding.headline += whereabouts();
  return finding;
}

}  // namespace shardcheck::real
