#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "core/comm/pairing.hpp"

namespace shardcheck {

/// Numbers the groups in which a mesh's programs make calls. Collectives among the same ranks are
/// in one group, whose order is that of the first such call to be asked about. Transfers match by
/// their two ends alone. `mesh` must outlive it.
class MeshGroups {
 public:
  explicit MeshGroups(const Mesh& mesh) : mesh_(mesh) {}

  Membership membership(int rank, const Call& call);

  const std::vector<CallGroup>& groups() const { return groups_; }

 private:
  Membership in_channel(int rank, const Call& call);

  const Mesh& mesh_;
  std::vector<CallGroup> groups_;
  std::map<std::vector<int>, int> group_of_members_;  // Ascending.
  std::map<std::pair<int, int>, int> channel_of_ends_;
  // For a call's `axes` and `among`, each rank's membership; a size of 0 until it is known.
  std::map<std::tuple<Axes, std::vector<int>>, std::vector<Membership>, std::less<>> known_;
};

}  // namespace shardcheck
