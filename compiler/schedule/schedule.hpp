#pragma once

#include <cstdint>
#include <vector>

#include "compiler/schedule/timed_pass.hpp"
#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// In each tick, each stage runs at most one pass, whose inputs were made in earlier ticks. With
/// the transfers of each tick made after it, in one order on all ranks, no send waits for ever.
struct Timetable {
  /// A stage cannot begin its `next` pass before another stage has run `awaited`.
  struct Stall {
    Pass next;
    Pass awaited;
  };

  int stages = 1;
  std::vector<int> layout = {0};  ///< The stage of each chunk.
  std::vector<std::vector<Pass>> ticks = {};

  /// If a written schedule hangs, the stages that wait for each other, each for the next. The ticks
  /// then go on out of turn, so that there is still a plan to show.
  std::vector<Stall> cycle = {};

  bool splits_backward() const;

  /// With equal chunks, free transfers, and a backward pass whose two parts each take as long as a
  /// forward one.
  std::vector<TimedPass> timed() const;

  /// Idle time over busy time, so timed.
  double bubble() const;

  /// For each stage, the most passes whose forward is done and whose backward is not all done.
  std::vector<int> most_in_flight() const;
};

/// Of a written schedule, only the first `microbatches` are taken.
Timetable lay_out(const Pipeline& pipeline, int microbatches, bool with_backward);

}  // namespace shardcheck
