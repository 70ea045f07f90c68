#pragma once

#include <cmath>
#include <map>

#include "core/base/tensor_id.hpp"

namespace shardcheck {

/// An error, and the bound that it is held to.
struct Margin {
  double error = 0;
  double bound = 0;

  bool is_closer_to_failing(const Margin& other) const {
    if (std::isnan(other.error)) return false;
    return (other.error == 0 && error != 0) || !(error * other.bound <= other.error * bound);
  }
};

/// The tensors whose values were compared.
struct ValueSummary {
  /// For each, the comparison that came closest to failing, over all steps and microbatches.
  std::map<TensorId, Margin> margins = {};

  void note(const TensorId& tensor, const Margin& margin) {
    Margin& closest = margins.try_emplace(tensor, margin).first->second;
    if (margin.is_closer_to_failing(closest)) closest = margin;
  }

  /// Null if it was not compared.
  const Margin* find(const TensorId& tensor) const {
    const auto found = margins.find(tensor);
    return found == margins.end() ? nullptr : &found->second;
  }
};

}  // namespace shardcheck
