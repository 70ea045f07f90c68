#pragma once

#include "checker/scripts/wholes.hpp"

namespace shardcheck::scripts {

/// Two ranks that should hold the same values, and do not.
struct Drift {
  Moment moment;
  const Piece* first = nullptr;
  const Piece* other = nullptr;
  bool is_of_rate = false;  ///< It is their learning rates for that param which differ.
  Margin margin = {};
  double magnitude = 0;
  std::vector<int> ranks = {};  ///< All that differ from the first.
  int64_t later = 0;            ///< How many more tensors of the run have drifted.
};

/// The earliest drift in params, buffers, gradients, optimizer state or rates.
///
/// Ranks share a tensor if `layout` gives them the same part of one whole, or a wrapper or a mesh
/// says so. With neither, they do if their values and gradients were equal in the first
/// step.
std::optional<Drift> first_drift(const ScriptRun& run, const Layout& layout, DType precision);

/// The same, in optimizer state and rates alone, of params that a wrapper or a mesh shares.
std::optional<Drift> first_drift_of_optimizer(const ScriptRun& run);

}  // namespace shardcheck::scripts
