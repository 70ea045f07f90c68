#include "compiler/spec/spec.hpp"

#include <algorithm>
#include <array>

namespace shardcheck {

std::string_view to_string(Schedule schedule) {
  return std::array{"gpipe", "1f1b", "interleaved"}.at(size_t(schedule));
}

bool RankSelector::selects(const Mesh& mesh, int rank) const {
  return std::ranges::all_of(coordinates, [&](const std::pair<int, int>& wanted) {
    return mesh.coordinate(rank, wanted.first) == wanted.second;
  });
}

}  // namespace shardcheck
