#pragma once

#include "core/base/finding.hpp"
#include "core/program/rehearsal.hpp"

namespace shardcheck {

/// The `mismatch` or `hang` that a stall is: who waits where, and the cycle or who never came.
Finding explain_stall(const MeshProgram& programs, const Stall& stall);

}  // namespace shardcheck
