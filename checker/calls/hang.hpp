#pragma once

#include <optional>

#include "checker/calls/job.hpp"
#include "core/base/finding.hpp"

namespace shardcheck::traces {

struct HangVerdict {
  std::optional<Finding> finding = {};
  std::string doubt = {};  ///< Some ranks seem to wait, but too little shows that they hang.
};

/// Follows the waits across groups to their cause.
HangVerdict find_hang(const Job& job);

}  // namespace shardcheck::traces
