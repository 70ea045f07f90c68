#pragma once

#include <string>
#include <vector>

#include "checker/result.hpp"

namespace shardcheck {

/// The verdict, the notes and the findings; or the error.
std::string verdict_text(const Result& result);

/// Placements, groups, and each program's traffic, memory and ops. Long lists are cut short unless
/// `in_full`.
std::string plan_text(const Result& result, bool in_full);

/// "12 passed, 1 failed"
std::string summary_text(const std::vector<Result>& results);

std::string json_report(const std::vector<Result>& results);

}  // namespace shardcheck
