#pragma once

#include <cmath>

#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// A step of `model` that repeats a module.
struct RepeatedLayers {
  size_t step = 0;
  int64_t count = 0;
};

/// The repeat that the pipeline shares out, or else the longest; nothing if there is none.
std::optional<RepeatedLayers> repeated_layers(const Spec& spec);

/// Whether the spec still compiles with one instance of that repeat. It does not if it names a
/// later one.
bool can_shorten(const Spec& spec, const RepeatedLayers& layers);

/// Quick, and close enough to choose the plans that deserve a true estimate.
struct RoughEstimate {
  double seconds = 0;
  /// With no cost for launches, latency or sharding, so other microbatches or levels are no faster.
  double least_seconds = 0;
  double fullness = 0;  ///< The memory that it needs, over the most that the spec allows.
};

/// What one microbatch costs in one layer, and in the steps before and after the layers. From these
/// it works out any schedule of the whole model, without expanding it.
class Sample {
 public:
  /// With no `layers`, the whole model is compiled, and its chunks are the spec's own. Throws as
  /// `compile` does, and InputError if the plan has a fault.
  Sample(Spec spec, const std::optional<RepeatedLayers>& layers);

  RoughEstimate estimate(Schedule schedule, int chunks_per_stage) const;

  /// Seconds that run side by side.
  struct Load {
    double device = 0;
    double host = 0;
    double beside = 0;  ///< Calls that overlap compute.
  };

  /// The cost of some of the model, on one rank.
  struct Part {
    Load pass = {};         ///< One microbatch, forward and backward.
    Load once = {};         ///< The rest of a training step.
    double least_pass = 0;  ///< See RoughEstimate::least_seconds.
    double resident = 0;    ///< Bytes of params and optimizer state.
    double gradients = 0;
    double kept = 0;  ///< By each microbatch in flight.

    // These do not add up over layers.
    double transfers = 0;  ///< Seconds for a microbatch to leave for the next stage or the last.
    double passing = 0;    ///< Bytes besides, within a pass.
    double updating = 0;   ///< The same, within the update.

    void add(const Part& other, double times);
  };

 private:
  std::vector<Part> chunks_of(int count) const;
  double peak_bytes(const std::vector<Part>& chunks, Schedule schedule, int stage) const;

  Hardware hardware_;
  double max_memory_ = HUGE_VAL;
  int stages_ = 1;
  int microbatches_ = 1;
  int communicators_ = 0;
  std::optional<int64_t> layer_count_;
  std::vector<Part> parts_;  // Before, one layer, and after; or else each stage.
};

}  // namespace shardcheck
