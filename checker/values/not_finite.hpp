#pragma once

#include <optional>

#include "compiler/compile.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// Runs `program` again, to the end of training step `last_step`, and says which call is the first
/// to make an infinity or a NaN, and how. Nothing if none does: then it came with the data or a
/// constant.
std::optional<InputError> first_non_finite(const Compiled& compiled, const MeshProgram& program,
                                           int last_step, Simulator& simulator);

}  // namespace shardcheck
