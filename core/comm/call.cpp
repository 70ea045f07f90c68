#include "core/comm/call.hpp"

#include <numeric>
#include <span>

#include "core/mesh/placement.hpp"

namespace shardcheck {
namespace {

Interval part_of(int64_t size, std::span<const int64_t> sizes, int members, int index) {
  if (sizes.empty()) return chunk_of(size, members, index);
  return {std::accumulate(sizes.begin(), sizes.begin() + index, int64_t{0}), sizes[index]};
}

}  // namespace

int Call::group_size(const Mesh& mesh) const {
  return among.empty() ? mesh.group_size(axes) : int(among.size());
}

std::vector<int> Call::members(const Mesh& mesh, int rank) const {
  if (among.empty()) return mesh.group(rank, axes);
  std::vector<int> ranks = among;
  for (int& member : ranks) member = mesh.member(rank, axes, member);
  return ranks;
}

Interval Call::split_part(const Shape& operand, int members, int index) const {
  return part_of(operand[split_dim], split_sizes, members, index);
}

Interval Call::concat_part(const Shape& result, int members, int index) const {
  return part_of(result[concat_dim], concat_sizes, members, index);
}

}  // namespace shardcheck
