#pragma once

#include "core/comm/player.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// Turns the first training step of every rank's program into events, and plays them up to the
/// first mismatch. Each call or batch is awaited at once, as the executor does. The trace is empty
/// unless the ranks are stuck, and then has only the calls that they are stuck in.
PlayOutcome play_programs(const MeshProgram& programs);

}  // namespace shardcheck
