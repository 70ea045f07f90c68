#include "core/program/program_events.hpp"

#include <map>
#include <optional>
#include <tuple>

#include "core/comm/mesh_groups.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck {
namespace {

// The events of each distinct program, which can be played on the mesh or on a part of it.
class ProgramEvents {
 public:
  explicit ProgramEvents(const MeshProgram& programs) : asymmetric_(programs.mesh.axis_count()) {
    for (const Program& program : programs.distinct) add_program(program, programs.mesh);
  }

  /// Whether some call treats one member of the axis unlike another.
  bool is_asymmetric(int axis) const { return asymmetric_[axis]; }

  PlayOutcome play_on(const Mesh& mesh, const std::vector<int>& program_of_rank) {
    MeshGroups groups(mesh);
    histories_.rank_count = mesh.rank_count();
    histories_.ranks.clear();
    for (int rank = 0; rank < mesh.rank_count(); ++rank) {
      RankHistory& own = histories_.ranks.emplace_back(RankHistory{rank, program_of_rank[rank]});
      for (const Call* call : group_calls_[own.history])
        own.memberships.push_back(groups.membership(rank, *call));
    }
    histories_.groups = groups.groups();
    return play(histories_,
                {.takes_turns = true, .stops_at_mismatch = true, .keeps_finished_calls = false});
  }

 private:
  // What decides a call's group on any rank. For a transfer, that includes its kind and its peer.
  using GroupKey = std::tuple<Axes, std::vector<int>, std::optional<std::pair<Collective, int>>>;

  void add_program(const Program& program, const Mesh& mesh) {
    History& history = histories_.distinct.emplace_back();
    group_calls_.emplace_back();
    std::map<GroupKey, int> groups;
    std::vector<std::optional<Start>> starts(program.instructions.size());
    int started = 0;
    int awaited = 0;
    for (const Issue& issue : program.schedule) {
      const Instruction& instruction = program.instructions[issue.instruction];
      if (std::holds_alternative<action::Halt>(instruction.action)) {
        history.ending = Ending::halted;
        return;
      }
      if (!instruction.call()) continue;
      std::optional<Start>& start = starts[issue.instruction];
      if (!start) start = start_of(program, issue.instruction, mesh, groups);
      history.events.emplace_back(*start);
      ++started;
      while (!start->batched_with_next && awaited < started)
        history.events.emplace_back(Wait{awaited++});
    }
  }

  Start start_of(const Program& program, int number, const Mesh& mesh,
                 std::map<GroupKey, int>& groups) {
    const Instruction& instruction = program.instructions[number];
    const Call& call = *instruction.call();
    const CallTerms terms = terms_of(program, instruction, mesh);
    if (is_transfer(call.kind) || !call.among.empty() || !terms.sent.empty()) {
      for (const int axis : call.axes) asymmetric_[axis] = true;
    }
    GroupKey key(call.axes, call.among, std::nullopt);
    if (is_transfer(call.kind)) std::get<2>(key).emplace(call.kind, call.peer);
    const auto [group, is_new] = groups.try_emplace(std::move(key), int(groups.size()));
    if (is_new) group_calls_.back().push_back(&call);
    return {.terms = histories_.terms.number(terms),
            .group = group->second,
            .line = number,
            .batched_with_next = call.grouped_with_next};
  }

  Histories histories_;
  std::vector<std::vector<const Call*>> group_calls_;  // For each program, one of each group.
  std::vector<bool> asymmetric_;
};

// Along an axis with only whole-group collectives, two slices of the mesh that run the same
// programs behave alike. Playing one of each makes the cost independent of such axes' sizes.
PlayOutcome play_distinct_slices(const MeshProgram& programs, ProgramEvents& events) {
  const Mesh& mesh = programs.mesh;
  std::vector<std::vector<int>> kept(mesh.axis_count());
  std::vector<int> sizes;
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    std::vector<std::vector<int>> slices(mesh.size(axis));
    for (int rank = 0; rank < mesh.rank_count(); ++rank) {
      slices[mesh.coordinate(rank, axis)].push_back(programs.program_of_rank[rank]);
    }
    // At least two slices are kept, so that groups over different axes stay different groups.
    std::map<std::vector<int>, int> seen;
    for (int at = 0; at < mesh.size(axis); ++at) {
      const bool is_new = seen[slices[at]]++ == 0;
      if (events.is_asymmetric(axis) || is_new || at == 1) kept[axis].push_back(at);
    }
    sizes.push_back(int(kept[axis].size()));
  }
  const Mesh reduced(mesh.names(), sizes);
  std::vector<int> program_of_rank(reduced.rank_count());
  for (int rank = 0; rank < reduced.rank_count(); ++rank) {
    int original = 0;
    for (int axis = 0; axis < mesh.axis_count(); ++axis) {
      original = original * mesh.size(axis) + kept[axis][reduced.coordinate(rank, axis)];
    }
    program_of_rank[rank] = programs.program_of_rank[original];
  }
  return events.play_on(reduced, program_of_rank);
}

}  // namespace

PlayOutcome play_programs(const MeshProgram& programs) {
  ProgramEvents events(programs);
  if (!play_distinct_slices(programs, events).is_stuck) return {};
  // Only the whole mesh can say which ranks are stuck.
  return events.play_on(programs.mesh, programs.program_of_rank);
}

}  // namespace shardcheck
