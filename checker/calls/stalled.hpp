#pragma once

#include <map>

#include "core/comm/wait_graph.hpp"

// After an error on its GPU, a rank no longer learns that its calls end. It lists as unfinished
// some that its peers have finished, and its host may go on to queue more. It waits in none of
// them.
//
// If rank 2 lists all_reduces 498 to 502, and the others have finished 500 and wait in 501, then
// rank 2 has stalled at 498, and they wait for it.
namespace shardcheck::traces {

/// Takes the waits of stalled ranks out of `graph`, if any other rank waits for one. Gives each
/// such rank's first call that a peer has finished.
std::map<int, MemberCall> set_aside_stalled_ranks(const Trace& trace, WaitGraph& graph);

}  // namespace shardcheck::traces
