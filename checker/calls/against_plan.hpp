#pragma once

#include <optional>

#include "core/base/finding.hpp"
#include "core/comm/trace.hpp"
#include "core/program/program.hpp"

namespace shardcheck::traces {

struct PlanAllowances {
  bool may_stop_short = false;   ///< The job is known to have hung.
  bool may_count_bytes = false;  ///< Its all-gathers and broadcasts may be given as so many int8.
};

/// The first place where a rank's calls in some group are not the plan's, step after step. The
/// order between groups is left free, as frameworks overlap them. Adds to the trace's notes and
/// doubts.
std::optional<Finding> hold_against_plan(Trace& trace, const MeshProgram& plan,
                                         const PlanAllowances& allowances);

}  // namespace shardcheck::traces
