#pragma once

#include <variant>
#include <vector>

#include "core/comm/numbering.hpp"
#include "core/comm/pairing.hpp"

// What ranks do, as far as communication goes. Programs and records are both turned into this.
//
// A blocking all_reduce is a Start and then its Wait. A send and a receive in one batch are two
// Starts, of which the first is `batched_with_next`, and then two Waits.
namespace shardcheck {

/// The rank hands a call to a stream, and goes on.
struct Start {
  int terms = 0;   ///< A number of the histories' `terms`.
  int group = 0;   ///< A place in the rank's `memberships`, so that ranks can share the event.
  int stream = 0;  ///< The rank's streams are numbered from 0.
  int line = 0;    ///< For TracedCall::line.
  bool batched_with_next = false;  ///< The next event is a Start too, and they start together.
};

/// The rank goes no further until a call has finished.
struct Wait {
  int call = 0;  ///< How many of the rank's Starts came before the call's.
};

using Event = std::variant<Start, Wait>;

/// What becomes of a rank after its last event.
enum class Ending : uint8_t {
  finished,
  halted,    ///< It makes no more calls, but has not finished.
  cut_short  ///< That is not known, so it is taken to make whatever call the others need.
};

struct History {
  std::vector<Event> events = {};
  Ending ending = Ending::finished;
};

struct RankHistory {
  int rank = 0;
  int history = 0;  ///< A place in `distinct`.
  std::vector<Membership> memberships = {};
};

struct Histories {
  int rank_count = 0;
  /// Ascending. A rank that is left out is taken to make whatever call the others need.
  std::vector<RankHistory> ranks = {};
  std::vector<History> distinct = {};  ///< Ranks that run one program share one.
  std::vector<CallGroup> groups = {};
  Numbering<CallTerms> terms = {};
};

}  // namespace shardcheck
