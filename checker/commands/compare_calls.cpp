// Holds the calls of a record against those of another, or of a plan.
#include <algorithm>
#include <iterator>

#include "checker/calls/call_comparison.hpp"
#include "checker/commands/sides.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck {
namespace {

std::span<const RecordedCall> calls_of_steps(const RankRecord& own, int first, int end) {
  return {std::ranges::lower_bound(own.calls, first, {}, &RecordedCall::step),
          std::ranges::lower_bound(own.calls, end, {}, &RecordedCall::step)};
}

}  // namespace

void compare_calls(const Side& first, const Side& second, Coverage& coverage, Result& result) {
  const Record& wanted = first.record;
  const Record& made = second.record;
  if (first.is_plain || second.is_plain) return;
  const int steps = std::min(wanted.steps(), made.steps());
  if (wanted.steps() != made.steps()) {
    coverage.leave_out(text("the steps after the first {}", steps), "one side has no more", true);
  }
  if (!wanted.has_calls || !made.has_calls) {
    if (wanted.has_calls || made.has_calls)
      coverage.leave_out("the calls", "one side has not recorded them", false);
    return;
  }
  if (wanted.mesh.rank_count() != made.mesh.rank_count())
    return coverage.leave_out("the calls", "the numbers of ranks differ", false);
  CallComparison calls(first.name, second.name, /*wants_plan=*/false);
  for (const auto& [rank, own] : made.ranks) {
    const auto other = wanted.ranks.find(rank);
    if (other == wanted.ranks.end()) continue;
    calls.add_rank(rank, calls_of_steps(other->second, set_up_step, steps),
                   calls_of_steps(own, set_up_step, steps),
                   !own.end.finished() || !other->second.end.finished());
  }
  coverage.calls = calls.calls_compared();
  if (std::optional<Finding> finding = calls.finding())
    result.verdict.findings.push_back(std::move(*finding));
}

void compare_calls(const MeshProgram& plan, const Side& second, Coverage& coverage,
                   Result& result) {
  const Record& record = second.record;
  if (!record.has_calls) return;
  if (record.mesh.rank_count() != plan.mesh.rank_count()) {
    return coverage.leave_out(
        "the calls",
        text("the spec's mesh has {}, and the record {}", counted(plan.mesh.rank_count(), "rank"),
             record.mesh.rank_count()),
        false);
  }
  CallLogger logger(plan);
  CallComparison calls("the plan", second.name, /*wants_plan=*/true);
  for (const auto& [rank, own] : record.ranks) {
    std::vector<RecordedCall> planned;
    for (int step = 0; step < record.steps(); ++step)
      std::ranges::move(logger.planned(rank, step), std::back_inserter(planned));
    if (!calls_of_steps(own, set_up_step, 0).empty())
      coverage.leave_out("the calls before the first step", "a plan has none", false);
    calls.add_rank(rank, planned, calls_of_steps(own, 0, record.steps()), !own.end.finished());
  }
  coverage.calls = calls.calls_compared();
  if (std::optional<Finding> finding = calls.finding())
    result.verdict.findings.push_back(std::move(*finding));
}

}  // namespace shardcheck
