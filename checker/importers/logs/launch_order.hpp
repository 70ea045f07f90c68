#pragma once

#include "checker/importers/logs/log.hpp"

// A log shows that calls were launched, not that they ended. Every call may have its match, and the
// job may still hang: if two ranks each launch a send and only then its receive, neither send ends.
namespace shardcheck::traces {

/// The line behind a traced call.
struct Launch {
  const Handle* handle = nullptr;
  const LoggedCall* call = nullptr;
  bool is_guessed = false;  ///< Which handles are of one communicator.
};

/// Plays the trace's calls in the order of their launches, and marks those that can never end as
/// queued. Adds a doubt where they may or may not end. `launches` are by TracedCall::line.
void play_launches(Trace& trace, const std::vector<Launch>& launches);

}  // namespace shardcheck::traces
