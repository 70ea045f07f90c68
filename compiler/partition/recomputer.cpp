#include "compiler/partition/recomputer.hpp"

namespace shardcheck {

int Recomputer::module_group(const Node& node) {
  if (node.recompute_group < 0) return no_group;
  const auto [entry, is_new] =
      module_groups_.try_emplace({node.recompute_group, node.section}, int(groups_.size()));
  if (is_new) groups_.emplace_back();
  return entry->second;
}

int Recomputer::new_param_group() {
  groups_.push_back({.is_param = true});
  return int(groups_.size()) - 1;
}

SpmdProgram::Sequence* Recomputer::instructions_of(int group) {
  if (group == no_group) return nullptr;
  growing_.push_back(group);
  return &groups_[group].instructions;
}

int Recomputer::group_of(int value) {
  for (const int number : growing_) {
    for (InstructionGroup& group = groups_[number]; group.indexed < group.instructions.size();
         ++group.indexed) {
      const SpmdInstruction& instruction =
          emitter_.program().instructions[group.instructions[group.indexed]];
      if (!std::holds_alternative<action::Move>(instruction.action))
        group_of_value_[instruction.result] = number;
    }
  }
  std::erase_if(growing_, [&](int number) {
    return &groups_[number].instructions != emitter_.context.copy_to;
  });
  growing_.resize(std::min<size_t>(growing_.size(), 1));
  const auto found = group_of_value_.find(value);
  return found == group_of_value_.end() ? no_group : found->second;
}

int Recomputer::param_group_of(const PlacedValue& value) {
  const int group = groups_.empty() ? no_group : group_of(value.value);
  return group != no_group && groups_[group].is_param ? group : no_group;
}

// A value that leaves a module is kept: it is the next module's input.
int Recomputer::remade(int value, int reader) {
  const int group = groups_.empty() ? no_group : group_of(value);
  if (group == no_group || (group != reader && !groups_[group].is_param)) return value;
  repeat(group);
  return copies_.at(value);
}

PlacedValue Recomputer::for_backward(PlacedValue value, int reader) {
  value.value = remade(value.value, reader);
  return value;
}

void Recomputer::add_repeated_origins(const BlockCode& block) {
  SpmdProgram& program = emitter_.program();
  for (const RankCode& code : block.variants) {
    for (const Instruction& instruction : code.forward) {
      const auto [entry, is_new] = program.origin_when_repeated.try_emplace(instruction.origin);
      if (is_new) entry->second = program.origins.in_phase(instruction.origin, Phase::backward);
    }
  }
}

void Recomputer::repeat(int group) {
  if (group == no_group || std::exchange(groups_[group].repeated, true)) return;
  SpmdProgram& program = emitter_.program();
  for (const int number : groups_[group].instructions) {
    SpmdInstruction copy = program.instructions[number];
    if (std::holds_alternative<action::Observe>(copy.action) ||
        std::holds_alternative<action::Move>(copy.action))
      continue;
    for (int& operand : copy.operands) operand = remade(operand, group);
    if (copy.result != no_register) {
      program.values.emplace_back(program.values[copy.result]);
      copy.result = copies_[copy.result] = int(program.values.size()) - 1;
    }
    copy.origin = program.origins.in_phase(copy.origin, Phase::backward);
    if (copy.block) add_repeated_origins(*copy.block);
    copy.is_repeated = true;
    emitter_.append({}) = copy;
  }
}

}  // namespace shardcheck
