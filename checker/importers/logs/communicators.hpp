#pragma once

#include "checker/importers/logs/log.hpp"

namespace shardcheck::traces {

/// The handles that a log shows of one communicator.
struct Communicator {
  std::vector<const Handle*> handles;
  int64_t size = 0;
  bool is_unsure = false;  ///< Calls that differ would only show that the handles are not one's.

  bool is_whole() const { return int64_t(handles.size()) == size; }
};

/// Who is who in a log, which never gives a global rank.
struct RankAssignment {
  std::vector<Communicator> communicators;
  std::map<const Handle*, int> rank_of;
  int rank_count = 0;
};

/// Puts what it has to guess in `trace`'s notes, and what it cannot tell in its doubts.
RankAssignment find_communicators(const Log& log, Trace& trace);

}  // namespace shardcheck::traces
