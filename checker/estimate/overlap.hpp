#pragma once

#include "core/program/program_events.hpp"

namespace shardcheck {

/// Whether a call runs on a stream of its own, while compute goes on. A pipeline's transfers do,
/// and the reductions of `runtime.streams: 2`, and the calls on an axis of `runtime.overlap`.
bool runs_beside_compute(const Call& call, const Axes& overlap);

/// Where an event of a history stands in the rank's schedule.
struct Cue {
  size_t reached = 0;  ///< The issues before this one come before the event.
  size_t call = 0;     ///< For a Start, the issue of its call; for a bucket, of the last.
};

/// Writes the history of a training step of program `number`, and gives a cue for each event.
///
/// A call that runs beside compute is awaited by the first op that reads its result, and a param's
/// gradient only by the update. The gather of a param starts a few gathers early, as FSDP
/// prefetches. A bucket is one call.
std::vector<Cue> write_overlapped_history(const MeshProgram& programs, int number,
                                          const Axes& overlap, ProgramEvents& events);

}  // namespace shardcheck
