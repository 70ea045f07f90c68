#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace shardcheck::traces {

/// Which global rank each member of a group is. Messages number the members within their group,
/// and only a line's prefix has its writer's global rank.
///
/// If members 0, 1 and 3 are ranks 8, 10 and 14, then member 2 is taken to be rank 12.
class GroupLayout {
 public:
  /// A line with no prefix has only its number in the group to go by.
  void add(int64_t member, int64_t rank);

  /// Null unless the members that are known lie evenly apart, as those of a mesh do.
  std::optional<int> rank_of(int64_t member) const;

 private:
  std::map<int64_t, int64_t> ranks_;
  bool has_conflict_ = false;
  mutable std::optional<int64_t> stride_;  // 0 if there is none.
};

}  // namespace shardcheck::traces
