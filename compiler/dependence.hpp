#pragma once

#include <vector>

#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// Which of a program's probed tensors are computed from which.
class Dependence {
 public:
  Dependence() = default;
  Dependence(const Graph& graph, std::vector<int> node_of_probe);

  /// For each probe, whether it is computed from one of `sources`, or is one.
  std::vector<bool> downstream_of(const std::vector<int>& sources) const;

  /// For each probe, whether one of `results` is computed from it, or is it.
  std::vector<bool> upstream_of(const std::vector<int>& results) const;

 private:
  std::vector<int> edges_;  // Each node's operands, one node after another.
  std::vector<int> edges_end_;
  std::vector<int> node_of_probe_;
};

}  // namespace shardcheck
