#pragma once

#include "core/base/finding.hpp"
#include "core/program/rehearsal.hpp"

namespace shardcheck {

/// The `mismatch` or `hang` that a stall is: who waits where, and the cycle or who never came.
Finding explain_stall(const MeshProgram& programs, const Stall& stall);

struct Compiled;

/// The hang or mismatch of a plan's calls. Throws the spec's error, if that is what stops them.
std::optional<Finding> find_stall(const Compiled& compiled);

}  // namespace shardcheck
