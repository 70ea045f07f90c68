#include "sim/fusion/one_hot.hpp"

#include <map>

#include "sim/fusion/program_uses.hpp"

namespace shardcheck {
namespace {

// Positions are compared as floating numbers, which are exact up to here.
constexpr int64_t longest_row = int64_t{1} << 24;

// Appends the instructions that come before the `where`, which the scatter itself becomes.
void rewrite(Program& program, int number, int dim) {
  const Instruction scatter = program.instructions[number];
  const Register result = program.registers[scatter.result];
  const DType type = result.type.dtype;
  const auto add = [&](Op op, std::vector<int> operands, TensorType made) {
    const auto reg = int(program.registers.size());
    program.registers.push_back({.type = std::move(made), .per_microbatch = result.per_microbatch});
    program.instructions.push_back({.action = std::move(op),
                                    .operands = std::move(operands),
                                    .result = reg,
                                    .origin = scatter.origin});
    return reg;
  };
  const int64_t length = result.type.shape[dim];
  const int counted = add(op::Iota{}, {}, {DType::int64, {length}});
  const int floating = add(op::Map{Function::copy, type}, {counted}, {type, {length}});
  const int positions =
      add(op::Reshape{}, {floating}, {type, with_dim(Shape(result.type.ndim(), 1), dim, length)});
  const int zero = add(op::Full{}, {}, {type, {}});
  const int hit = add(op::Map{Function::eq, type}, {positions, scatter.operands[1]},
                      {DType::boolean, result.type.shape});
  program.instructions[number].action = op::Map{Function::where, type};
  program.instructions[number].operands = {hit, scatter.operands[0], zero};
}

}  // namespace

void spell_out_one_hots(Program& program, int64_t least_bytes) {
  std::map<int, std::pair<int, int>> added_before;
  for (int number = 0, count = int(program.instructions.size()); number < count; ++number) {
    const Instruction& instruction = program.instructions[number];
    const auto* scatter = primitive_of<op::ScatterAdd>(instruction);
    if (!scatter) continue;
    const TensorType& type = program.registers[instruction.result].type;
    const Shape& values = program.registers[instruction.operands[0]].type.shape;
    if (!is_floating(type.dtype) || arithmetic_type(type.dtype) != type.dtype ||
        type.bytes() < least_bytes || type.shape[scatter->dim] > longest_row ||
        values != with_dim(type.shape, scatter->dim, 1))
      continue;
    const auto first = int(program.instructions.size());
    rewrite(program, number, scatter->dim);
    added_before[number] = {first, int(program.instructions.size())};
  }
  if (added_before.empty()) return;
  rewrite_schedule(program, [&](const Issue& issue, std::vector<Issue>& schedule) {
    if (const auto added = added_before.find(issue.instruction); added != added_before.end()) {
      for (int i = added->second.first; i < added->second.second; ++i)
        schedule.push_back({i, issue.microbatch});
    }
    schedule.push_back(issue);
  });
}

}  // namespace shardcheck
