#include "checker/scripts/replicas.hpp"

#include <algorithm>
#include <functional>
#include <set>

#include "checker/values/distance.hpp"
#include "core/base/text.hpp"

namespace shardcheck::scripts {
namespace {

// For each rank's slot, words that are equal for the ranks that share it.
std::map<std::pair<int, std::string>, std::string> identities(const ScriptRun& run,
                                                              const Layout& layout) {
  std::map<std::pair<int, std::string>, std::string> all;
  for (const auto& [key, slot] : run.slots) {
    if (const auto place = layout.find(key); place != layout.end()) {
      all[key] = "in " + place->second.positions;
    } else if (!slot.holders.empty()) {
      all[key] = "among " + rank_ranges(slot.holders);
    }
  }
  std::map<std::pair<int, std::string>, std::string> by_values;
  for (const Piece& piece : run.pieces) {
    // A buffer that starts at zero on all ranks may well be each rank's own count.
    const Slot& slot = run.slot_of(piece);
    if (piece.step == slot.step && piece.role != Role::raw && piece.role != Role::state) {
      by_values[{piece.rank, piece.name}] +=
          slot.kind == Slot::Kind::buffer ? text("of {}", piece.rank) : piece.values;
    }
  }
  all.merge(by_values);
  return all;
}

class ReplicaCheck {
 public:
  ReplicaCheck(const ScriptRun& run, DType precision) : run_(run), precision_(precision) {
    for (const Clue* clue : run.clues_of("calls-in-update")) reduces_late_.insert(clue->step);
  }

  std::optional<Drift> compare(const Moment& moment, const Pieces& replicas) const {
    const Piece& first = *replicas[0];
    for (const Piece* other : replicas) {
      if (first.rate && other->rate && !are_close(*first.rate, *other->rate))
        return Drift{moment, &first, other, true, {}, 0, {other->rank}};
    }
    const bool may_be_unreduced =
        moment.role == Role::gradient && reduces_late_.contains(moment.step);
    if (moment.role == Role::raw || first.partial > 0 || may_be_unreduced) return std::nullopt;
    std::optional<Drift> drift;
    for (const Piece* other : replicas) {
      if (other->values == first.values) continue;
      const Tensor expected = run_.load(first.values);
      const Margin margin = margin_of(run_.load(other->values), expected, precision_);
      if (holds(margin)) continue;
      if (!drift) drift = {moment, &first, other, false, margin, magnitude(expected)};
      drift->ranks.push_back(other->rank);
    }
    return drift;
  }

 private:
  const ScriptRun& run_;
  DType precision_;
  std::set<int> reduces_late_;
};

std::optional<Drift> first_drift_where(const ScriptRun& run, const Layout& layout, DType precision,
                                       const std::function<bool(const Drift&)>& counts) {
  auto identity = identities(run, layout);
  const ReplicaCheck check(run, precision);
  std::optional<Drift> first;
  std::set<TensorId> drifted;
  for (const auto& [moment, pieces] : pieces_by_moment(run, layout)) {
    if (drifted.contains(moment.id())) continue;
    std::map<std::string, Pieces> groups;
    for (const Piece* piece : pieces)
      groups[identity[{piece->rank, piece->name}] + " at " + piece->positions].push_back(piece);
    for (const auto& [_, replicas] : groups) {
      std::optional<Drift> drift = check.compare(moment, replicas);
      if (!drift || !counts(*drift)) continue;
      drifted.insert(moment.id());
      if (!first) first = std::move(drift);
    }
  }
  if (first) first->later = int64_t(drifted.size()) - 1;
  return first;
}

}  // namespace

std::optional<Drift> first_drift(const ScriptRun& run, const Layout& layout, DType precision) {
  return first_drift_where(run, layout, precision, [](const Drift&) { return true; });
}

std::optional<Drift> first_drift_of_optimizer(const ScriptRun& run) {
  return first_drift_where(run, {}, DType::float32, [&](const Drift& drift) {
    return (drift.is_of_rate || drift.moment.role == Role::state) &&
           !run.slot_of(*drift.first).holders.empty();
  });
}

}  // namespace shardcheck::scripts
