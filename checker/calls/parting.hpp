#pragma once

#include "core/base/finding.hpp"
#include "core/comm/record/record_events.hpp"

// Where the code of two ranks went different ways, before their calls did. The call that hangs is
// often innocent: here it is DDP's, in `evaluate`, but the line to change is the second.
//
//   if rank == 0:
//       evaluate(model)
//   dist.barrier()
namespace shardcheck::traces {

/// A rank at one of its calls, or with no call at its end.
struct RankPlace {
  int rank = 0;
  const RankRecord* record = nullptr;
  CallOrigin origin = {};
};

/// Points a finding about the two ranks' calls at the line that set them apart, or cites that line
/// if the evidence is weaker. It changes nothing if the record shows no such line.
void point_at_parting(Finding& finding, const RankPlace& one, const RankPlace& other);

}  // namespace shardcheck::traces
