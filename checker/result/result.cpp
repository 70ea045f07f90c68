#include "checker/result/result.hpp"

#include <algorithm>
#include <array>

namespace shardcheck {

std::string_view to_string(Status status) {
  return std::array{"pass", "fail", "error", "inconclusive"}.at(size_t(status));
}

const std::string& cause_of(const Finding& finding) {
  return finding.cause.empty() ? to_string(finding.kind) : finding.cause;
}

const ProgramSummary& PlanSummary::fullest_program() const {
  return *std::ranges::max_element(programs, {},
                                   [](const ProgramSummary& one) { return one.memory.peak; });
}

Status overall_status(const std::vector<Result>& results) {
  for (const Status status : {Status::error, Status::fail, Status::inconclusive, Status::pass}) {
    if (std::ranges::any_of(results, [&](const Result& one) {
          return status_of(one) == status && !one.verdict.is_refused;
        }))
      return status;
  }
  return results.empty() ? Status::pass : Status::inconclusive;
}

std::string op_label(const ListedOp& op, const Result& result) {
  const std::string_view name = op.name(result.plan.origins);
  return op.call ? text("{}({})", name, result.mesh.label(op.axes)) : std::string(name);
}

}  // namespace shardcheck
