#include "sim/fusion/program_uses.hpp"

#include <algorithm>

namespace shardcheck {

ProgramUses::ProgramUses(const Program& program)
    : program(program),
      issues(program.instructions.size()),
      writers(program.registers.size()),
      readers(program.registers.size()) {
  for (size_t position = 0; position < program.schedule.size(); ++position) {
    const int number = program.schedule[position].instruction;
    Issues& own = issues[number];
    own.last = position;
    if (own.count++ > 0) continue;
    own = {.count = 1,
           .first = position,
           .last = position,
           .first_microbatch = program.schedule[position].microbatch};
    in_order.push_back(number);
    const Instruction& instruction = program.instructions[number];
    for (const int reg : instruction.operands) {
      if (readers[reg].empty() || readers[reg].back() != number) readers[reg].push_back(number);
    }
    if (instruction.result != no_register) writers[instruction.result].push_back(number);
  }
}

bool ProgramUses::stays_unchanged(int reg, size_t from, size_t until) const {
  if (writers[reg].size() == 1 && program.registers[reg].per_microbatch) return true;
  return std::ranges::all_of(writers[reg], [&](int writer) {
    return issues[writer].last < from || issues[writer].first > until;
  });
}

}  // namespace shardcheck
