#pragma once

#include "checker/report/table.hpp"
#include "checker/result/result.hpp"

namespace shardcheck {

/// The plans of one spec side by side: the cases of a sweep, or what a search has found.
struct PlanTable {
  std::string spec;
  std::vector<size_t> results;  ///< Their places, fastest first, or else by their memory.
  Rows rows;                    ///< The headings, and then a row for each.
};

/// One for each spec that has several plans among the results.
std::vector<PlanTable> plan_tables(const std::vector<Result>& results);

/// A result with only what `plan_tables` and the exit status need.
Result reduced_to_row(const Result& result);

}  // namespace shardcheck
