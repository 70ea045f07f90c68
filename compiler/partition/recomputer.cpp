#include "compiler/partition/recomputer.hpp"

#include <algorithm>
#include <set>

namespace shardcheck {

int Recomputer::module_group(const Node& node) {
  if (node.recompute_group < 0) return no_group;
  const auto [entry, is_new] =
      module_groups_.try_emplace({node.recompute_group, node.section}, int(groups_.size()));
  if (is_new) groups_.push_back({&graph_.recomputed[node.recompute_group]});
  return entry->second;
}

SpmdProgram::Sequence* Recomputer::new_gather() {
  groups_.emplace_back();
  return instructions_of(int(groups_.size()) - 1);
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

int Recomputer::gather_group_of(const PlacedValue& value) {
  const int group = groups_.empty() ? no_group : group_of(value.value);
  return group != no_group && !groups_[group].recomputed ? group : no_group;
}

// What leaves a module is kept: it is the next module's input. A step's value is dropped, unless
// another instance is recomputed from it, which would otherwise go back to the first layer.
int Recomputer::group_to_repeat(int value, int reader) {
  const int group = groups_.empty() || kept_.contains(value) ? no_group : group_of(value);
  if (group == no_group || group == reader || !groups_[group].recomputed) return group;
  const Recomputed& maker = *groups_[group].recomputed;
  const Recomputed* user = reader == no_group ? nullptr : groups_[reader].recomputed;
  return maker.is_one_step && (!user || user->within == maker.within) ? group : no_group;
}

int Recomputer::remade(int value, int reader) {
  const int group = group_to_repeat(value, reader);
  if (group == no_group) return value;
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

// The steps that it reads come first. A chain of them may be too long to follow by recursion.
void Recomputer::repeat(int group) {
  if (group == no_group || groups_[group].repeated) return;
  std::set<int, std::greater<>> needed{group};
  for (const int reader : needed) {
    for (const int number : groups_[reader].instructions) {
      for (const int operand : emitter_.program().instructions[number].operands) {
        const int earlier = group_to_repeat(operand, reader);
        if (earlier != no_group && groups_[earlier].recomputed && !groups_[earlier].repeated)
          needed.insert(earlier);
      }
    }
  }
  std::for_each(needed.rbegin(), needed.rend(), [&](int one) { emit_again(one); });
}

void Recomputer::emit_again(int group) {
  if (std::exchange(groups_[group].repeated, true)) return;
  SpmdProgram& program = emitter_.program();
  const bool keeps_some = std::ranges::any_of(groups_[group].instructions, [&](int number) {
    return kept_.contains(program.instructions[number].result);
  });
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
    if (keeps_some) perhaps_needless_.push_back(int(program.instructions.size()));
    emitter_.append({}) = copy;
  }
}

void Recomputer::drop_needless_repeats() {
  if (perhaps_needless_.empty()) return;
  SpmdProgram& program = emitter_.program();
  std::vector<int> readers(program.values.size());
  for (const SpmdInstruction& instruction : program.instructions) {
    for (const int operand : instruction.operands) ++readers[operand];
  }
  std::vector<bool> is_dropped(program.instructions.size());
  std::vector<bool> still_runs(program.origins.all().size());
  std::for_each(perhaps_needless_.rbegin(), perhaps_needless_.rend(), [&](int number) {
    const SpmdInstruction& copy = program.instructions[number];
    // A mark comes before the instructions of the op that it lists.
    is_dropped[number] =
        copy.result == no_register ? !still_runs[copy.origin] : readers[copy.result] == 0;
    if (!is_dropped[number]) still_runs[copy.origin] = copy.result != no_register;
    for (const int operand : copy.operands) readers[operand] -= is_dropped[number] ? 1 : 0;
  });
  for (SpmdProgram::Sequence& section : program.sections)
    std::erase_if(section, [&](int number) { return is_dropped[number]; });
}

}  // namespace shardcheck
