#include "core/program/program_events.hpp"

#include "core/comm/mesh_groups.hpp"
#include "core/program/call_log.hpp"

namespace shardcheck {
namespace {

void write_blocking_history(const Program& program, int number, ProgramEvents& events) {
  History& history = events.history(number);
  int started = 0;
  int awaited = 0;
  for (const Issue& issue : program.schedule) {
    const Instruction& instruction = program.instructions[issue.instruction];
    if (std::holds_alternative<action::Halt>(instruction.action)) {
      history.ending = Ending::halted;
      return;
    }
    if (!instruction.call()) continue;
    const Start& start = events.start_of(number, issue.instruction);
    history.events.emplace_back(start);
    ++started;
    while (!start.batched_with_next && awaited < started)
      history.events.emplace_back(Wait{awaited++});
  }
}

}  // namespace

ProgramEvents::ProgramEvents(const MeshProgram& programs)
    : programs_(programs), asymmetric_(programs.mesh.axis_count()) {
  histories_.distinct.resize(programs.distinct.size());
  for (const Program& program : programs.distinct)
    calls_.emplace_back().starts.resize(program.instructions.size());
}

const Start& ProgramEvents::start_of(int program, int instruction) {
  ProgramCalls& own = calls_[program];
  std::optional<Start>& start = own.starts[instruction];
  if (start) return *start;
  const Instruction& source = programs_.distinct[program].instructions[instruction];
  const Call& call = *source.call();
  const CallTerms terms = terms_of(programs_.distinct[program], source, programs_.mesh);
  if (is_transfer(call.kind) || !call.among.empty() || !terms.sent.empty()) {
    for (const int axis : call.axes) asymmetric_[axis] = true;
  }
  GroupKey key(call.axes, call.among, std::nullopt);
  if (is_transfer(call.kind)) std::get<2>(key).emplace(call.kind, call.peer);
  const auto [group, is_new] = own.groups.try_emplace(std::move(key), int(own.groups.size()));
  if (is_new) own.one_of_each_group.push_back(&call);
  start = {.terms = histories_.terms.number(terms),
           .group = group->second,
           .line = instruction,
           .batched_with_next = call.grouped_with_next};
  return *start;
}

MeshSlices ProgramEvents::distinct_slices(int least) const {
  const Mesh& mesh = programs_.mesh;
  std::vector<std::vector<int>> kept(mesh.axis_count());
  std::vector<int> sizes;
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    std::vector<std::vector<int>> slices(mesh.size(axis));
    for (int rank = 0; rank < mesh.rank_count(); ++rank) {
      slices[mesh.coordinate(rank, axis)].push_back(programs_.program_of_rank[rank]);
    }
    std::map<std::vector<int>, int> seen;
    for (int at = 0; at < mesh.size(axis); ++at) {
      const bool is_new = seen[slices[at]]++ == 0;
      if (asymmetric_[axis] || is_new || at < least) kept[axis].push_back(at);
    }
    sizes.push_back(int(kept[axis].size()));
  }
  MeshSlices reduced{Mesh(mesh.names(), sizes), {}};
  for (int rank = 0; rank < reduced.mesh.rank_count(); ++rank) {
    int original = 0;
    for (int axis = 0; axis < mesh.axis_count(); ++axis) {
      original = original * mesh.size(axis) + kept[axis][reduced.mesh.coordinate(rank, axis)];
    }
    reduced.program_of_rank.push_back(programs_.program_of_rank[original]);
  }
  return reduced;
}

PlayOutcome ProgramEvents::play_on(const MeshSlices& slices, const PlayRules& rules) {
  MeshGroups groups(slices.mesh);
  histories_.rank_count = slices.mesh.rank_count();
  histories_.ranks.clear();
  for (int rank = 0; rank < slices.mesh.rank_count(); ++rank) {
    RankHistory& own =
        histories_.ranks.emplace_back(RankHistory{rank, slices.program_of_rank[rank]});
    for (const Call* call : calls_[own.history].one_of_each_group)
      own.memberships.push_back(groups.membership(rank, *call));
  }
  histories_.groups = groups.groups();
  return play(histories_, rules);
}

PlayOutcome play_programs(const MeshProgram& programs) {
  constexpr PlayRules rules{
      .takes_turns = true, .stops_at_mismatch = true, .keeps_finished_calls = false};
  ProgramEvents events(programs);
  for (size_t number = 0; number < programs.distinct.size(); ++number)
    write_blocking_history(programs.distinct[number], int(number), events);
  // With two slices of each axis, groups over different axes stay different groups.
  if (!events.play_on(events.distinct_slices(2), rules).is_stuck) return {};
  // Only the whole mesh can say which ranks are stuck.
  return events.play_on({programs.mesh, programs.program_of_rank}, rules);
}

}  // namespace shardcheck
