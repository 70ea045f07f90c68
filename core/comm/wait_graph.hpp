#pragma once

#include <map>
#include <vector>

#include "core/comm/trace.hpp"

// Who waits for whom. A rank is blocked in its first call that is known not to have finished, or
// that a member of the group is known not to have made.
//
// If ranks 0 and 1 are in an all_reduce of ranks 0-2, while rank 2 is in a receive from rank 0,
// there are two blocked calls. The first has the waiters 0 and 1, and awaits 2. The second has the
// waiter 2, and awaits 0. Together they make the cycle 0 -> 2 -> 0.
namespace shardcheck {

/// A call of a group that some members are blocked in.
struct BlockedCall {
  MemberCall example;  ///< The first waiter's.
  std::vector<int> waiters = {};
  std::vector<int> awaited = {};  ///< Members that have not made it, or are blocked before it.
};

/// One rank's own call among those of a BlockedCall.
struct RankWait {
  MemberCall own;
  int blocked_call = 0;
};

/// It points into the trace that it was made from.
struct WaitGraph {
  std::vector<BlockedCall> blocked_calls;
  std::map<int, std::vector<RankWait>> waits_of_rank;  ///< Several, for a batch; never none.
  std::map<int, MemberCall> last_call_of_rank;

  bool is_waiting(int rank) const { return waits_of_rank.contains(rank); }

  /// The ranks that hold up any of `rank`'s calls, ascending.
  std::vector<int> awaited_by(int rank) const;
};

/// The order of a rank's waits, and of the ranks that a call awaits.
enum class WaitOrder : uint8_t {
  by_number,  ///< Of the group, and of the rank.
  as_written  ///< As the batch lists its calls, and the group its members.
};

WaitGraph find_waits(const Trace& trace, WaitOrder order = WaitOrder::by_number);

/// Ranks that each wait for the next, and the last for the first. It begins with the one that the
/// search comes to first. Empty if there is no cycle.
std::vector<RankWait> find_cycle(const WaitGraph& graph);

}  // namespace shardcheck
