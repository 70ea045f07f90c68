#pragma once

#include "compiler/partition/partitioner.hpp"
#include "compiler/schedule/schedule.hpp"

namespace shardcheck {

/// One execution of an SpmdInstruction.
struct Scheduled {
  int instruction;
  int microbatch;
};

/// When each section runs.
struct StageSchedule {
  const Graph& graph;
  const Timetable& timetable;
  const std::vector<int>& body_of_microbatch;
  int streams = 1;
  std::vector<bool> is_weight_gradient = {};  ///< By instruction. Empty if no pass is split.

  /// A stage's training step, from end to end, without the setup.
  std::vector<Scheduled> of_stage(const SpmdProgram& program, int stage) const;
};

/// Makes the ranks' programs. Ranks share one if their stage, shapes and hand-written code agree.
MeshProgram lower(SpmdProgram program, const PartitionOptions& options,
                  const StageSchedule& stage_schedule);

}  // namespace shardcheck
