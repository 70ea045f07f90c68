#pragma once

#include "core/comm/player.hpp"
#include "core/comm/record/record.hpp"

// Turns a record's calls into events, and plays them as far as they get. Each communicator is a
// stream. A group has one, and lone transfers have one for each peer unless the group is eager.
//
// If ranks 0-2 each `isend` to the next and then `irecv` from the last, the send is the first use
// of its pair's communicator. So it is preceded by a blocking call that connects the pair, and the
// three wait for each other there.
namespace shardcheck {

/// The rules of PyTorch's NCCL backend. The flags bear only on groups that say how they connect.
/// Lifting a rule shows whether it is why a job hangs.
struct RecordRules {
  /// A communicator's first use blocks until all its members have come to theirs.
  bool first_use_blocks = true;
  /// A rank's collectives run one after another, even in different groups.
  bool orders_collectives = true;
  /// A lone transfer and a batched one never meet, unless their group is eager.
  bool separates_lone_transfers = true;
  Ordering ordering = Ordering::nccl;
};

inline constexpr RecordRules gloo_rules{.first_use_blocks = false,
                                        .orders_collectives = false,
                                        .separates_lone_transfers = false,
                                        .ordering = Ordering::free};

/// What a traced call was made from. It points into the record.
struct CallOrigin {
  const RecordedCall* call = nullptr;
  size_t calls_before = 0;
};

/// By rank, and by TracedCall::position.
using CallOrigins = std::map<int, std::vector<CallOrigin>>;

struct PlayedRecord {
  Trace trace;
  CallOrigins origins;
};

/// Ranks that the record lacks, and cut-short ones past their last call, are taken to make whatever
/// call is needed.
PlayedRecord play_record(const Record& record, const RecordRules& rules = {});

}  // namespace shardcheck
