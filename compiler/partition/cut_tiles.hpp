#pragma once

#include <string>
#include <unordered_map>

#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// Notices block scaling whose tiles are cut by a shard. It is written as a reshape into tiles, a
/// maximum over each, and a cast to 8 bits. The partitioner keeps such code right by moving data,
/// but a library scales each rank's piece alone, and so gives other values.
class CutTiles {
 public:
  CutTiles(const Graph& graph, const Mesh& mesh) : graph_(graph), mesh_(mesh) {}

  /// For each forward primitive, with its first operand's placement before and as it is consumed.
  /// At a cast to 8 bits whose tiles are cut, it gives a note, and otherwise nothing.
  std::string visit(int id, const Placement& before, const Placement& consumed);

 private:
  void visit_maximum(int id, const Placement& consumed);
  std::string visit_cast(int id) const;

  const Graph& graph_;
  const Mesh& mesh_;
  std::unordered_map<int, Axes> cutting_;  // By reshape or maximum, the axes that cut its tiles.
};

}  // namespace shardcheck
