#include "core/program/program.hpp"

#include <algorithm>
#include <array>

namespace shardcheck {

std::string_view to_string(Phase phase) {
  constexpr std::array names{"forward", "backward", "update"};
  return names.at(size_t(phase));
}

bool Program::is_per_microbatch(const Instruction& instruction) const {
  const auto has_slot_for_each = [&](int reg) {
    return reg != no_register && registers[reg].per_microbatch;
  };
  return has_slot_for_each(instruction.result) ||
         std::ranges::any_of(instruction.operands, has_slot_for_each);
}

void Program::plan_slots(int microbatches) {
  slot_count = 0;
  for (Register& reg : registers) {
    reg.first_slot = slot_count;
    slot_count += reg.per_microbatch ? microbatches : 1;
  }
  const auto for_each_slot = [&](size_t position, const auto& visit) {
    const auto touch = [&](int reg) {
      if (reg == no_register || is_persistent(registers[reg].storage)) return;
      visit(registers[reg].slot(schedule[position].microbatch));
    };
    for (const int operand : issued(position).operands) touch(operand);
    touch(issued(position).result);
  };
  std::vector<size_t> last_use(slot_count);
  for (size_t position = 0; position < schedule.size(); ++position) {
    for_each_slot(position, [&](int slot) { last_use[slot] = position; });
  }
  freed.clear();
  for (size_t position = 0; position < schedule.size(); ++position) {
    for_each_slot(position, [&](int slot) {
      if (last_use[slot] == position) freed.push_back(slot);
    });
    schedule[position].freed_end = int(freed.size());
  }
}

}  // namespace shardcheck
