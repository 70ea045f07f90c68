#pragma once

#include <map>
#include <vector>

#include "checker/calls/job.hpp"

namespace shardcheck::traces {

/// One rank's call, with its group.
struct Placed {
  const Group* group = nullptr;
  const TracedCall* call = nullptr;
};

/// A call that some ranks are blocked in.
struct Wait {
  Placed example;
  std::vector<int> waiters = {};
  std::vector<int> awaited = {};  ///< Members that have not made it, or are blocked before it.
};

/// Who waits for whom. A rank is blocked in its first call that is known not to have finished, or
/// that a member of the group is known not to have made.
struct WaitGraph {
  std::vector<Wait> waits;
  std::map<int, std::vector<int>> waits_of_rank;  ///< Several, for a batch. Only ranks that wait.
  std::map<int, Placed> last_call_of_rank;

  bool is_waiting(int rank) const { return waits_of_rank.contains(rank); }
};

/// Whether `member` is known not to have made the call that matches `other`.
bool lacks(const Member& member, const TracedCall& other);

WaitGraph find_waits(const Job& job);

/// A rank, and the wait in which it waits for the next one.
struct Link {
  int rank = 0;
  int wait = 0;
};

/// Empty if there is none.
std::vector<Link> find_cycle(const WaitGraph& graph);

}  // namespace shardcheck::traces
