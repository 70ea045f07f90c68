#pragma once

#include "checker/calls/job.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck::traces {

/// What may overtake what, among a rank's non-blocking calls.
enum class Ordering : uint8_t {
  nccl,  ///< A communicator runs one call or batch at a time. Lone transfers have one for each
         ///< peer.
  free   ///< Every call starts at once, as under gloo and MPI.
};

/// Plays a record's calls with no data, and gives the job as far as it gets. Ranks that the record
/// lacks, and cut-short ones past their last call, are taken to make whatever call is needed.
Job job_of_record(const Record& record, Ordering ordering);

}  // namespace shardcheck::traces
