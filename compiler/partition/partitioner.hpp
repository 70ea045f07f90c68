#pragma once

#include "compiler/ops/graph.hpp"
#include "compiler/partition/spmd.hpp"

namespace shardcheck {

struct PartitionOptions {
  const Mesh& mesh;
  int stage_axis = -1;
  int microbatches = 1;
  Axes manual_axes = {};
  std::vector<int> layout = {0};  ///< The stage of each chunk.

  /// The rows that the fullest rank's experts get, over the mean.
  double imbalance = 1;
  /// Whether buffers hold as many rows as could ever come, or only as many as `imbalance` expects.
  bool has_room_for_any_routing = true;

  int stage_count() const { return stage_axis < 0 ? 1 : mesh.size(stage_axis); }
};

/// Places every node of a graph on the mesh, and inserts the communication that this needs.
SpmdProgram partition(const Graph& graph, const PartitionOptions& options);

}  // namespace shardcheck
