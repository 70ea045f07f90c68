#pragma once

#include <map>
#include <string>
#include <vector>

namespace shardcheck {

/// Where a rank's training step goes, in seconds. They add up to the step.
struct TimeSpent {
  double compute = 0;
  double launches = 0;  ///< The device waits for the host to launch its next kernel.
  /// Waiting for calls, by their axes, as in `dp+tp`. What compute hides is left out.
  std::map<std::string, double> traffic = {};
  double bubble = 0;  ///< Waiting for another stage to be ready, or for the step to end.
};

/// A stretch of time on one of a rank's streams.
struct Span {
  enum class Kind : uint8_t { compute, call, bubble };

  Kind kind = Kind::compute;
  int stream = 0;  ///< Compute runs on stream 0, and so do the calls that block it.
  double start = 0;
  double seconds = 0;
  int origin = 0;
  int microbatch = -1;  ///< -1 for what happens once a step.
  int call = 0;         ///< For a call, a key of its track's `calls`.
};

/// The training step of ranks that share a program.
struct Track {
  std::vector<int> ranks;
  TimeSpent spent = {};
  std::vector<Span> spans = {};
  std::map<int, std::string> calls = {};  ///< As in `all_reduce(tp)`.
};

/// How a plan would run on its `hardware`.
struct Estimate {
  std::string gpu;
  double memory = 0;  ///< That the worst device needs, with all that is not a tensor.
  double memory_limit = 0;
  double step_seconds = 0;
  double tokens = 0;  ///< In a training step.
  double mfu = 0;
  TimeSpent spent = {};  ///< The mean over the ranks.
  std::vector<Track> tracks = {};

  bool fits() const { return memory <= memory_limit; }
  double tokens_per_second() const { return step_seconds > 0 ? tokens / step_seconds : 0; }

  /// Idle time over busy time.
  double bubble() const {
    return spent.bubble > 0 ? spent.bubble / (step_seconds - spent.bubble) : 0;
  }
};

}  // namespace shardcheck
