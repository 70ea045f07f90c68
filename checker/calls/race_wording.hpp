#pragma once

#include <cstdint>

#include "core/base/finding.hpp"
#include "core/comm/record/timeline.hpp"

namespace shardcheck::traces {

enum class RaceCause : uint8_t {
  missing_wait,      ///< An asynchronous call may still use the buffer.
  unordered,         ///< Another stream may.
  unfinished_copy,   ///< The host uses it, and a copy to or from the device may too.
  freed_in_use,      ///< A stream gets freed memory that another stream may still use.
  allocated_in_use,  ///< A stream writes new memory, which the one that allocated it may still use.
};

/// `later` may run while `earlier` does. Both are of one timeline, which must outlive the race.
struct Race {
  RaceCause cause;
  const Timeline::Access* earlier;
  Timeline::Op later;
  bool later_writes;
};

/// The call that lacks its wait, or else the op that comes too soon.
SourceLine line_to_change(const Race& race, const Timeline& timeline);

/// It names both lines, and has no ranks yet.
Finding finding_of(const Race& race, const Timeline& timeline);

}  // namespace shardcheck::traces
