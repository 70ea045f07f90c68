#pragma once

#include "checker/result/result.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck {

/// The ranks of a record by the calls of its last step, which is past any warming up.
std::vector<RankClass> classes_of_record(const Record& record);

}  // namespace shardcheck
