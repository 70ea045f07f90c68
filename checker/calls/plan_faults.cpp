#include "checker/calls/plan_faults.hpp"

#include "checker/calls/hang.hpp"
#include "checker/calls/mismatches.hpp"
#include "checker/calls/plan_wording.hpp"
#include "compiler/compile.hpp"
#include "core/program/program_events.hpp"

namespace shardcheck {

std::optional<Finding> find_fault_in_calls(const Compiled& compiled) {
  const PlayOutcome outcome = play_programs(compiled.mesh);
  const traces::PlanWording wording(outcome.trace, compiled.mesh);
  if (outcome.mismatch) return traces::explain_mismatch(wording, *outcome.mismatch);
  if (compiled.error_after_call) throw InputError(*compiled.error_after_call);
  return outcome.is_stuck ? traces::find_hang(wording).finding : std::nullopt;
}

}  // namespace shardcheck
