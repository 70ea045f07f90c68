#pragma once

#include <optional>

#include "checker/calls/wording.hpp"
#include "core/base/finding.hpp"

// Follows the waits of a plan or of a job across groups, to their cause. The first of these that
// fits is reported: a rank that is awaited and has stalled or waits for nothing, a rank that left
// no file, a cycle, and a call that all have made and that does not end.
//
// If rank 0 waits for rank 2, which waits for rank 3, which makes no more calls, rank 3 is blamed.
namespace shardcheck::traces {

struct HangVerdict {
  std::optional<Finding> finding = {};
  std::string doubt = {};  ///< Some ranks seem to wait, but too little shows that they hang.
};

/// For the trace that `wording` speaks of.
HangVerdict find_hang(const Wording& wording);

}  // namespace shardcheck::traces
