#pragma once

#include <optional>

#include "core/base/finding.hpp"
#include "core/comm/trace.hpp"
#include "core/program/program.hpp"

namespace shardcheck::traces {

/// The first place where a rank's calls in some group are not the plan's, step after step. The
/// order between groups is left free, as frameworks overlap them. `may_stop_short` is for a job
/// known to have hung. Adds to the trace's notes and doubts.
std::optional<Finding> hold_against_plan(Trace& trace, const MeshProgram& plan,
                                         bool may_stop_short);

}  // namespace shardcheck::traces
