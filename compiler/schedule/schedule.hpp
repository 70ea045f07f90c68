#pragma once

#include <cstdint>
#include <vector>

#include "compiler/schedule/timed_pass.hpp"
#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// One microbatch going through one chunk. Stage s of p holds chunks s, s + p, ...
struct Pass {
  int chunk = 0;
  int microbatch = 0;
  bool backward = false;
};

/// In each tick, each stage runs at most one pass, whose inputs were made in earlier ticks. With
/// the transfers of each tick made after it, in one order on all ranks, no send waits for ever.
struct Timetable {
  int stages = 1;
  std::vector<std::vector<Pass>> ticks;

  /// With equal chunks, free transfers, and a backward pass that takes twice as long as a forward
  /// one.
  std::vector<TimedPass> timed() const;

  /// Idle time over busy time, so timed.
  double bubble() const;

  /// For each stage, the most passes whose forward is done and whose backward is not.
  std::vector<int> most_in_flight() const;
};

/// The forward passes that a stage runs, if it has as many, before it takes turns with backward
/// ones.
int warm_up_passes(Schedule schedule, int stage, int stages, int chunks, int microbatches);

Timetable lay_out(Schedule schedule, int stages, int chunks_per_stage, int microbatches,
                  bool with_backward);

}  // namespace shardcheck
