#pragma once

#include "checker/calls/hang.hpp"
#include "checker/postmortem/story.hpp"

namespace shardcheck::traces {

/// The processes that NCCL's RAS shows to have launched fewer or more collectives than the rest.
/// A running job has such too. So it takes two reports with the same counts, or a timeout.
HangVerdict hang_in_ras_counts(const Story& story);

}  // namespace shardcheck::traces
