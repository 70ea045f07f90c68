#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "core/comm/player.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// Some of a mesh's slices along each axis, as a mesh of their own.
struct MeshSlices {
  Mesh mesh;
  std::vector<int> program_of_rank;
};

/// A history for each distinct program, which the caller writes, and which can then be played on
/// the mesh or on a part of it. `programs` must outlive it.
class ProgramEvents {
 public:
  explicit ProgramEvents(const MeshProgram& programs);

  History& history(int program) { return histories_.distinct[program]; }

  /// The Start, on stream 0, of an instruction that communicates.
  const Start& start_of(int program, int instruction);

  /// Along an axis with only whole-group collectives, two slices of the mesh that run the same
  /// programs behave alike. This keeps one of each, and in any case the first `least`, so the cost
  /// of a play does not depend on such axes' sizes. Call it once the histories are written.
  MeshSlices distinct_slices(int least) const;

  PlayOutcome play_on(const MeshSlices& slices, const PlayRules& rules);

 private:
  // What decides a call's group on any rank. For a transfer, that includes its kind and its peer.
  using GroupKey = std::tuple<Axes, std::vector<int>, std::optional<std::pair<Collective, int>>>;

  struct ProgramCalls {
    std::map<GroupKey, int> groups;
    std::vector<const Call*> one_of_each_group;
    std::vector<std::optional<Start>> starts;  // By instruction.
  };

  const MeshProgram& programs_;
  Histories histories_;
  std::vector<ProgramCalls> calls_;
  std::vector<bool> asymmetric_;  // Whether some call treats one member of the axis unlike another.
};

/// Turns the first training step of every rank's program into events, and plays them up to the
/// first mismatch. Each call or batch is awaited at once, as the executor does. The trace is empty
/// unless the ranks are stuck, and then has only the calls that they are stuck in.
PlayOutcome play_programs(const MeshProgram& programs);

}  // namespace shardcheck
