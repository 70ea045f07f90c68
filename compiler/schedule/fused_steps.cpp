#include "compiler/schedule/fused_steps.hpp"

#include <unordered_map>

#include "core/ops/flops.hpp"

namespace shardcheck {
namespace {

constexpr int not_fused = -1;

// For each origin, a number that it shares with the rest of its fused step, in both passes.
std::vector<int> fused_step_of_origins(const std::vector<Origin>& origins, const Plan& plan) {
  std::unordered_map<std::string, int> numbers;
  std::vector<int> steps;
  for (const Origin& origin : origins) {
    const auto [step, is_new] = numbers.try_emplace(origin.serves, int(numbers.size()));
    if (is_new && !plan.is_fused(origin.serves)) step->second = not_fused;
    steps.push_back(origin.phase == Phase::update ? not_fused : step->second);
  }
  return steps;
}

void fuse_steps_of(Program& program, const std::vector<int>& step_of_origin) {
  const auto kernel_of = [&](const Instruction& instruction) {
    const Op* op = std::get_if<Op>(&instruction.action);
    return op && !is_product(*op) ? step_of_origin[instruction.origin] : not_fused;
  };
  std::vector<int> made_in(program.registers.size(), not_fused);
  for (const Instruction& instruction : program.instructions) {
    if (instruction.result != no_register) made_in[instruction.result] = kernel_of(instruction);
  }
  // Readers come after writers, so going backward, a view is settled before what it looks at.
  for (auto at = program.instructions.rbegin(); at != program.instructions.rend(); ++at) {
    const int reader = at->is_alias() ? made_in[at->result] : kernel_of(*at);
    for (const int operand : at->operands) {
      if (made_in[operand] != reader) made_in[operand] = not_fused;
    }
  }
  for (size_t reg = 0; reg < made_in.size(); ++reg) {
    Storage& storage = program.registers[reg].storage;
    if (made_in[reg] != not_fused && storage == Storage::activation)
      storage = Storage::within_fused_kernel;
  }
}

}  // namespace

void fuse_steps(MeshProgram& programs, const Plan& plan) {
  const std::vector<int> step_of_origin = fused_step_of_origins(programs.origins, plan);
  for (Program& program : programs.distinct) fuse_steps_of(program, step_of_origin);
}

}  // namespace shardcheck
