#include "checker/plan/memory_labels.hpp"

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

MemoryLabel label_of_result(const Instruction& instruction, const Program& program,
                            const std::vector<MemoryLabel>& earlier, const Origin& origin) {
  const Storage storage = program.registers[instruction.result].storage;
  if (storage == Storage::param) return {&MemoryParts::params, instruction.origin};
  if (storage == Storage::optimizer) return {&MemoryParts::optimizer, instruction.origin};
  if (storage == Storage::gradient) return {&MemoryParts::grads, instruction.origin};
  if (instruction.operands.empty()) return {.origin = instruction.origin};
  const MemoryLabel& operand = earlier[instruction.operands[0]];
  const Call* call = instruction.call();
  if (operand.part == &MemoryParts::params && call && call->kind == Collective::all_gather)
    return {.part = operand.part, .origin = operand.origin, .is_gathered = true};
  // A gradient that is reduced, scaled or clipped is still that gradient.
  const bool is_same_gradient =
      operand.part == &MemoryParts::grads && (origin.phase == Phase::backward || origin.op.empty());
  return is_same_gradient ? operand : MemoryLabel{.origin = instruction.origin};
}

// Its result is its one operand, seen in another way, cast, reduced or added to a sum.
bool only_hands_on(const Instruction& instruction) {
  const auto* map = primitive_of<op::Map>(instruction);
  return instruction.is_alias() || (map && map->function == Function::copy) ||
         (instruction.call() && reduces(instruction.call()->kind)) ||
         std::holds_alternative<action::Accumulate>(instruction.action);
}

}  // namespace

std::string MemoryLabel::group_name(const std::vector<Origin>& origins) const {
  const Origin& from = origins[origin];
  const std::string served = from.serves.empty() ? "constants" : with_numbers_as_stars(from.serves);
  if (part == &MemoryParts::params) return is_gathered ? "gathered " + served : served;
  if (part == &MemoryParts::grads) return to_string(gradient_of(served));
  if (part == &MemoryParts::optimizer) return "optimizer state of " + served;
  return from.phase == Phase::forward ? served : text("{} in {}", served, from.phase);
}

std::vector<MemoryLabel> label_registers(const Program& program,
                                         const std::vector<Origin>& origins) {
  std::vector<MemoryLabel> labels(program.registers.size());
  for (const Instruction& instruction : program.instructions) {
    if (instruction.result == no_register) continue;
    labels[instruction.result] =
        label_of_result(instruction, program, labels, origins[instruction.origin]);
  }
  for (auto at = program.instructions.rbegin(); at != program.instructions.rend(); ++at) {
    if (only_hands_on(*at) && labels[at->result].part != &MemoryParts::activations &&
        !is_persistent(program.registers[at->operands[0]].storage))
      labels[at->operands[0]] = labels[at->result];
  }
  return labels;
}

}  // namespace shardcheck
