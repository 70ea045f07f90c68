#pragma once

#include <optional>

#include "core/comm/events.hpp"
#include "core/comm/trace.hpp"

// Plays the ranks' events with no data, until no rank can go on. A call starts when its stream lets
// it, and finishes when every member of its group has started the matching call. Nothing is
// buffered, so a send waits for its receive.
//
// If two ranks each start a send to the other and wait for it, both calls start and neither
// finishes. The trace has those two calls, and `find_waits` shows their cycle.
namespace shardcheck {

/// What may overtake what, among a rank's non-blocking calls.
enum class Ordering : uint8_t {
  nccl,  ///< A stream runs one call or batch at a time.
  free   ///< Every call starts at once, as under gloo and MPI.
};

/// Follows a play, as a clock does. It is told of each thing after all that had to come before it.
class PlayListener {
 public:
  virtual ~PlayListener() = default;

  /// The rank has made the Start, or passed the Wait, at this place of its history.
  virtual void passed(int rank, size_t event) = 0;

  /// Every member has started one of these calls, which now finish. Each `call` is numbered as in a
  /// Wait.
  virtual void met(std::span<const Arrival> calls) = 0;
};

struct PlayRules {
  Ordering ordering = Ordering::nccl;

  /// Ranks take turns to make one batch each, rather than each going as far as it can. That only
  /// decides which of several faults comes first.
  bool takes_turns = false;

  /// Calls that disagree end the play, and do not finish. Otherwise only their order counts.
  bool stops_at_mismatch = false;

  /// Without the finished calls, memory does not grow with the length of the histories.
  bool keeps_finished_calls = true;

  PlayListener* listener = nullptr;
};

/// Matching calls of a group, which disagree.
struct Mismatch {
  int group = 0;
  int64_t sequence = 0;
  Disagreement disagreement;
};

struct PlayOutcome {
  Trace trace;  ///< Its groups are those of the histories. The caller gives its source and lines.
  std::optional<Mismatch> mismatch = {};
  bool is_stuck = false;  ///< Some call has not finished, or some rank has halted.
};

PlayOutcome play(const Histories& histories, const PlayRules& rules);

}  // namespace shardcheck
