#pragma once

#include "checker/calls/plan_wording.hpp"
#include "core/base/finding.hpp"
#include "core/comm/player.hpp"

// Matching calls that disagree. The ranks that agree with each other are a camp, and all but the
// largest camp are blamed. If ranks 0-2 reduce 12 elements and rank 3 reduces 8, that is rank 3.
namespace shardcheck::traces {

struct Matching {
  /// Each group's first mismatch, earliest first. Later ones of a group tend to follow from it.
  std::vector<Finding> findings;
  int64_t compared = 0;  ///< Sets of two or more matching calls.
};

/// Compares a job's calls that share a group and a sequence number. On a tie it blames nobody.
Matching find_mismatches(const Wording& wording);

/// The mismatch at which the play of a plan has stopped. On a tie it blames every member, since all
/// run the spec's code.
Finding explain_mismatch(const PlanWording& wording, const Mismatch& mismatch);

}  // namespace shardcheck::traces
