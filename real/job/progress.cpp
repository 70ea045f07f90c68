#include "real/job/progress.hpp"

#include <algorithm>

#include "core/base/text.hpp"
#include "core/comm/wait_graph.hpp"

namespace shardcheck::real {

void Progress::begin(int rank, std::string task) {
  // Every command begins when all ranks are idle, so its calls can be counted afresh.
  if (is_idle()) {
    trace_.groups.clear();
    groups_.clear();
  }
  ranks_[rank] = {std::move(task), {}, {}};
}

size_t Progress::group_of(int rank, const RecordedCall& call) {
  const auto [entry, is_new] =
      groups_.try_emplace({call.is_transfer(), call.matched_ranks(rank)}, trace_.groups.size());
  if (is_new) {
    TracedGroup& group = trace_.groups.emplace_back(TracedGroup{.is_channel = call.is_transfer()});
    for (const int member : entry->first.second) group.members.push_back({member});
  }
  return entry->second;
}

void Progress::entered(int rank, const RecordedCall& call) {
  ranks_[rank].latest_call = call;
  if (call.is_transfer() && call.peer == rank) return;
  const size_t group = group_of(rank, call);
  std::vector<TracedMember>& members = trace_.groups[group].members;
  const auto index =
      size_t(std::ranges::find(members, rank, &TracedMember::rank) - members.begin());
  std::vector<TracedCall>& calls = members.at(index).calls;
  calls = {{.sequence = calls.empty() ? 1 : calls[0].sequence + 1, .state = CallState::started}};
  ranks_[rank].open_calls.emplace_back(group, index);
}

void Progress::left(int rank) {
  Rank& own = ranks_[rank];
  for (const auto& [group, index] : own.open_calls)
    trace_.groups[group].members[index].calls[0].state = CallState::finished;
  own.open_calls.clear();
  own.latest_call.reset();
}

void Progress::done(int rank) {
  ranks_[rank].task.clear();
  left(rank);
}

bool Progress::is_idle() const {
  return std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.task.empty(); });
}

std::vector<int> Progress::laggards() const {
  const WaitGraph graph = find_waits(trace_);
  std::vector<int> busy;
  std::vector<int> awaited;
  for (int rank = 0; rank < int(ranks_.size()); ++rank) {
    if (!ranks_[rank].task.empty()) busy.push_back(rank);
    for (const int other : graph.awaited_by(rank)) insert_sorted(awaited, other);
  }
  std::erase_if(awaited, [&](int rank) { return !graph.awaited_by(rank).empty(); });
  return awaited.empty() ? busy : awaited;
}

std::string Progress::place_of(int rank) const {
  const Rank& own = ranks_[rank];
  if (!own.latest_call) return own.task.empty() ? "idle" : own.task;
  return "in " + with_origin(*own.latest_call);
}

std::vector<std::string> Progress::whereabouts() const {
  constexpr size_t most_lines = 6;
  std::map<std::string, std::vector<int>> by_place;
  for (int rank = 0; rank < int(ranks_.size()); ++rank) by_place[place_of(rank)].push_back(rank);
  std::vector<std::string> lines;
  for (const auto& [place, ranks] : by_place) {
    if (lines.size() < most_lines) lines.push_back(text("  {}: {}", rank_ranges(ranks), place));
  }
  if (by_place.size() > most_lines)
    lines.push_back(text("  and {} more", by_place.size() - most_lines));
  return lines;
}

Finding Progress::blame(const std::vector<int>& ranks, const std::string& what) const {
  const int first = ranks.front();
  Finding finding{.kind = FindingKind::hang,
                  .headline = text("{} {}", rank_ranges(ranks), what),
                  .ranks = ranks,
                  .details = whereabouts()};
  finding.details.insert(finding.details.begin(), text("Rank {} was {}.", first, place_of(first)));
  const WaitGraph graph = find_waits(trace_);
  // The call that is held up: the rank's own, or one in which others wait for it.
  const Rank* held_up = ranks_[first].latest_call ? &ranks_[first] : nullptr;
  for (int rank = 0; !held_up && rank < int(ranks_.size()); ++rank) {
    if (contains(graph.awaited_by(rank), first)) held_up = &ranks_[rank];
  }
  if (held_up) {
    const RecordedCall& call = held_up->latest_call.value();
    finding.location = locate(call.source);
    finding.tensor = call.tensor();
    finding.step = call.step;
    finding.axis = call.communicator;
  }
  return finding;
}

}  // namespace shardcheck::real
