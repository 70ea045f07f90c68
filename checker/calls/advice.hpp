#pragma once

#include <string>

#include "core/comm/trace.hpp"

namespace shardcheck::traces {

/// What is wrong with some ranks' calls, as finely as the advice differs.
enum class Fault : uint8_t {
  other_kind,
  other_type,
  other_count,
  other_count_of_transfer,
  other_parts,
  other_op,
  other_root,
  other_numbering,
  lost_in_backward,
  missing_collective,
  missing_transfer,
  extra_call,
  cycle_of_transfers,
  cycle,
  first_use,
  crossed_groups,
  lone_meets_batched,
  transfer_to_self,
  uneven_creation,
  absent_rank,
  unseen_member,
  never_started,
  stalled,
  never_ends  ///< It stays the last.
};

Fault fault_in(CallTerm term, bool is_transfer);

/// What to do about it: in a spec's words for a plan, and else in PyTorch's.
std::string advice_for(Fault fault, TraceSource source);

}  // namespace shardcheck::traces
