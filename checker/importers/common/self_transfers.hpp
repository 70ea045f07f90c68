#pragma once

#include <span>

#include "core/comm/trace.hpp"

namespace shardcheck::traces {

/// A rank may send to itself only if the same batch has the receive. If one of its batches breaks
/// that rule, this adds a channel with the calls at fault to `trace`. `calls` are the rank's
/// transfers with itself in the group `group_name`, in order.
void add_faulty_self_transfers(Trace& trace, int rank, const std::string& group_name,
                               std::span<const TracedCall> calls);

}  // namespace shardcheck::traces
