#include "checker/importers/account/group_layout.hpp"

#include <algorithm>

#include "checker/importers/common/spellings.hpp"
#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {

void GroupLayout::add(int64_t member, int64_t rank) {
  if (member == not_known) return;
  // A `[rankN]:` below the number in the group is torchrun's local one.
  rank = std::max(rank, member);
  has_conflict_ = has_conflict_ || ranks_.try_emplace(member, rank).first->second != rank;
  // Members ascend, so one that has its own rank for a number is preceded by all lower ranks.
  if (member == rank && member > 0) add(0, 0);
  stride_.reset();
}

std::optional<int> GroupLayout::rank_of(int64_t member) const {
  if (has_conflict_) return std::nullopt;
  if (const auto known = ranks_.find(member); known != ranks_.end()) return int(known->second);
  if (ranks_.size() < 2) return std::nullopt;
  const auto first = *ranks_.begin();
  const auto predicted = [&](int64_t of) { return first.second + (of - first.first) * *stride_; };
  if (!stride_) {
    stride_ = (ranks_.rbegin()->second - first.second) / (ranks_.rbegin()->first - first.first);
    if (std::ranges::any_of(ranks_, [&](auto one) { return predicted(one.first) != one.second; }))
      stride_ = 0;
  }
  const int64_t rank = predicted(member);
  return *stride_ > 0 && rank >= 0 && rank < most_ranks ? std::optional(int(rank)) : std::nullopt;
}

}  // namespace shardcheck::traces
