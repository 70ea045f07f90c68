#include "core/program/rehearsal.hpp"

#include <map>
#include <numeric>

#include "core/program/call_log.hpp"

namespace shardcheck {
namespace {

struct ScriptedCall {
  const Call* call;
  const Signature* signature;
  size_t position;
};

using Script = std::vector<ScriptedCall>;

Script script_of(const Program& program, const Mesh& mesh, std::deque<Signature>& signatures) {
  Script script;
  std::vector<const Signature*> known(program.instructions.size());
  for (size_t position = 0; position < program.schedule.size(); ++position) {
    const Instruction& instruction = program.issued(position);
    if (!instruction.call()) continue;
    const Signature*& signature = known[program.schedule[position].instruction];
    if (!signature) signature = &signatures.emplace_back(signature_of(program, instruction, mesh));
    script.push_back({instruction.call(), signature, position});
  }
  return script;
}

// Returns whether every rank reached its end.
bool play(const Mesh& mesh, const std::vector<int>& program_of_rank,
          const std::vector<Script>& scripts, Stall& stall) {
  std::vector<size_t> next(mesh.rank_count());
  std::vector<int> unmatched(mesh.rank_count());
  std::deque<int> ready(mesh.rank_count());
  std::iota(ready.begin(), ready.end(), 0);
  int finished = 0;
  for (; !ready.empty(); ready.pop_front()) {
    const int rank = ready.front();
    const Script& script = scripts[program_of_rank[rank]];
    if (next[rank] == script.size()) {
      ++finished;
      continue;
    }
    size_t end = next[rank] + 1;
    while (script[end - 1].call->grouped_with_next) ++end;
    unmatched[rank] = int(end - next[rank]);
    for (; next[rank] < end; ++next[rank]) {
      const auto& [call, signature, position] = script[next[rank]];
      const std::optional<Meeting> meeting =
          stall.matcher.post(stall.matcher.posting(mesh, rank, *call, *signature, position));
      if (!meeting) continue;
      if (find_disagreement(*meeting)) {
        stall.mismatched = meeting;
        return false;
      }
      for (const Posting& member : *meeting) {
        if (--unmatched[member.rank] == 0) ready.push_back(member.rank);
      }
    }
  }
  return finished == mesh.rank_count();
}

// The axes on which some call treats one member unlike another.
std::vector<bool> asymmetric_axes(const Mesh& mesh, const std::vector<Script>& scripts) {
  std::vector<bool> asymmetric(mesh.axis_count());
  for (const Script& script : scripts) {
    for (const auto& [call, signature, position] : script) {
      if (is_transfer(call->kind) || !call->among.empty() || !signature->sent.empty()) {
        for (const int axis : call->axes) asymmetric[axis] = true;
      }
    }
  }
  return asymmetric;
}

// Along an axis with only whole-group collectives, two slices of the mesh that run the same
// programs behave alike. Playing one of each makes the cost independent of such axes' sizes.
bool play_distinct_slices(const MeshProgram& programs, const std::vector<Script>& scripts) {
  const Mesh& mesh = programs.mesh;
  const std::vector<bool> asymmetric = asymmetric_axes(mesh, scripts);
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
      if (asymmetric[axis] || is_new || at == 1) kept[axis].push_back(at);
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
  Stall ignored;
  return play(reduced, program_of_rank, scripts, ignored);
}

}  // namespace

std::unique_ptr<Stall> rehearse_calls(const MeshProgram& programs) {
  auto stall = std::make_unique<Stall>();
  std::vector<Script> scripts;
  for (const Program& program : programs.distinct) {
    scripts.push_back(script_of(program, programs.mesh, stall->signatures));
  }
  if (play_distinct_slices(programs, scripts)) return nullptr;
  // Only the whole mesh can say which ranks are stuck.
  if (play(programs.mesh, programs.program_of_rank, scripts, *stall)) return nullptr;
  return stall;
}

}  // namespace shardcheck
