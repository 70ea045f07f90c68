#include "compiler/spec/spec.hpp"

#include <algorithm>

namespace shardcheck {

bool RankSelector::selects(const Mesh& mesh, int rank) const {
  return std::ranges::all_of(coordinates, [&](const std::pair<int, int>& wanted) {
    return mesh.coordinate(rank, wanted.first) == wanted.second;
  });
}

}  // namespace shardcheck
