#pragma once

#include "checker/calls/job.hpp"
#include "core/base/finding.hpp"

namespace shardcheck::traces {

struct Matching {
  /// Each group's first mismatch, earliest first. Later ones of a group tend to follow from it.
  std::vector<Finding> findings;
  int64_t compared = 0;  ///< Sets of two or more matching calls.
};

/// Compares the calls that share a group and a sequence number. It blames the minority, and on a
/// tie nobody.
Matching find_mismatches(const Job& job);

}  // namespace shardcheck::traces
