#pragma once

#include <memory>
#include <vector>

#include "checker/values/comparer.hpp"
#include "checker/values/data_feed.hpp"

namespace shardcheck {

/// Measures how much rounding can move each tensor of the reference, by running it again with every
/// arithmetic result nudged by a few units in the last place. This covers what no fixed bound can:
/// a gradient that is zero but for rounding, Adam magnifying it, a near tie that flips, drift.
class NudgedRuns {
 public:
  /// A difference of up to this many times the measured movement is put down to rounding.
  static constexpr double margin = 16;

  /// With `breaks_ties`, equal sums are rounded differently by their place, as a ring or a tiled
  /// product rounds them on real ranks.
  NudgedRuns(const Compiled& compiled, Simulator& simulator, const DataFeed& data,
             bool breaks_ties = false);
  ~NudgedRuns();

  int most_samples() const;

  /// The tensors of nudged run number `sample` in that training step. Steps must not go back.
  WholeTensors tensors(int sample, int step);

 private:
  struct Sample;

  const Compiled& compiled_;
  Simulator& simulator_;
  const DataFeed& data_;
  bool breaks_ties_;
  std::vector<std::unique_ptr<Sample>> samples_;
};

}  // namespace shardcheck
