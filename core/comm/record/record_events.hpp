#pragma once

#include "core/comm/player.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck {

/// Turns a record's calls into events, and plays them as far as they get. As under NCCL, each
/// communicator is a stream, and lone transfers have one for each peer. Ranks that the record
/// lacks, and cut-short ones past their last call, are taken to make whatever call is needed.
Trace play_record(const Record& record, Ordering ordering);

}  // namespace shardcheck
