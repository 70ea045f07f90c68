#pragma once

#include "checker/result/estimate.hpp"
#include "compiler/spec/spec.hpp"

namespace shardcheck {

struct TimedStep {
  double seconds = 0;
  std::vector<Track> tracks;  ///< One for each distinct program.
};

/// Plays a training step on the spec's `hardware`, with a clock for the host and for each stream of
/// each rank. A call begins when the last member's stream reaches it. The programs must not hang.
TimedStep time_step(const Spec& spec, const MeshProgram& programs);

}  // namespace shardcheck
