#pragma once

#include "checker/result/result.hpp"
#include "compiler/compile.hpp"

namespace shardcheck {

/// Fills in all that a result says of the plan: placements, ops, bytes, memory, the pipeline.
void summarise_plan(const Spec& spec, const Compiled& compiled, Result& result);

/// The live bytes of one rank's first training step, from running its program with no data.
/// `held` gets the most bytes at each position of the schedule.
Memory planned_memory(const MeshProgram& programs, int rank, std::vector<double>* held = nullptr);

}  // namespace shardcheck
