#include "compiler/partition/cut_tiles.hpp"

#include <set>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

bool keeps_elements_apart(const Node& node) {
  return node.is_transparent() || node.as<op::Map>() || node.as<op::Arrange>();
}

}  // namespace

std::string CutTiles::visit(int id, const Placement& before, const Placement& consumed) {
  const Node& node = graph_[id];
  if (node.as<op::Reshape>() && before != consumed) {
    for (const int axis : before.cut_axes()) {
      if (!consumed.cut_by(axis)) cutting_[id].push_back(axis);
    }
  }
  if (const auto* reduce = node.as<op::Reduce>(); reduce && reduce->reduction == Reduction::max)
    visit_maximum(id, consumed);
  return node.as<op::Map>() && is_float8(node.type.dtype) ? visit_cast(id) : "";
}

void CutTiles::visit_maximum(int id, const Placement& consumed) {
  int tiles = graph_[id].operands[0];
  while (keeps_elements_apart(graph_[tiles])) tiles = graph_[tiles].operands[0];
  if (!graph_[tiles].as<op::Reshape>() || graph_[id].type.ndim() == 0) return;
  Axes axes = cutting_.contains(tiles) ? cutting_.at(tiles) : Axes{};
  for (const int dim : graph_[id].as<op::Reduce>()->dims) {
    for (const Cut& cut : consumed.cuts[dim]) insert_sorted(axes, cut.axis);
  }
  if (!axes.empty()) cutting_[id] = axes;
}

std::string CutTiles::visit_cast(int id) const {
  constexpr size_t most_nodes = 64;  // A scale is made a few ops before its cast.
  std::set<int, std::greater<>> earlier{id};
  for (auto at = earlier.begin(); at != earlier.end() && earlier.size() < most_nodes; ++at) {
    const Node& node = graph_[*at];
    if (node.as<op::Reduce>() && cutting_.contains(*at)) {
      return text(
          "{}: shards over {} cut the tiles that share a scale. Here a scale covers its whole "
          "tile, which "
          "takes traffic; a library that scales each rank's piece alone gives other values. "
          "Make each piece a whole number of tiles",
          graph_.origins()[node.origin].location, mesh_.label(cutting_.at(*at)));
    }
    if (keeps_elements_apart(node) || node.as<op::Reshape>())
      earlier.insert(node.operands.begin(), node.operands.end());
  }
  return "";
}

}  // namespace shardcheck
