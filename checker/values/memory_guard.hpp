#pragma once

#include "compiler/compile.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// Throws Unavailable if running the check would need more than `available` bytes in this process.
/// It allocates no tensor.
void require_memory(const Compiled& compiled, Simulator& simulator, bool simulates_mesh,
                    double available);

}  // namespace shardcheck
