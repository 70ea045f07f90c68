#pragma once

#include <optional>
#include <vector>

#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// Where the batch is in a tensor whose rows were never mixed: row-major, the tensor is `outer` by
/// `batch` by the rest.
struct BatchLayout {
  int64_t outer = 1;
  int64_t batch = 0;
};

/// Follows dim 0 of the inputs through a graph of the full batch. It gives an entry for each node.
std::vector<std::optional<BatchLayout>> find_batch_layouts(const Graph& graph);

}  // namespace shardcheck
