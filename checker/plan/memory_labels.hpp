#pragma once

#include "checker/result/plan_summary.hpp"

namespace shardcheck {

/// What the bytes that an instruction allocates are for.
struct MemoryLabel {
  double MemoryParts::*part = &MemoryParts::activations;
  int origin = 0;
  bool is_gathered = false;

  /// "layers.*.q", "grad(layers.*.w)", "optimizer state of layers.*.w"
  std::string group_name(const std::vector<Origin>& origins) const;
};

/// For each register. A tensor is labelled by what it becomes, so the product that a gradient
/// starts as is a gradient.
std::vector<MemoryLabel> label_registers(const Program& program,
                                         const std::vector<Origin>& origins);

}  // namespace shardcheck
