#pragma once

#include "core/finding.hpp"
#include "core/rehearsal.hpp"

namespace shardcheck {

/// The `mismatch` or `hang` that a stall is: who waits where, and the cycle or who never came.
Finding explain_stall(const MeshProgram& whole, const Stall& stall);

}  // namespace shardcheck
