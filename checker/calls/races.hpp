#pragma once

#include <vector>

#include "core/base/finding.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck::traces {

/// Uses of a buffer, one of them a write, that nothing puts in order. There is one finding for each
/// cause and line, which lists the ranks that have it.
std::vector<Finding> find_races(const Record& record);

}  // namespace shardcheck::traces
