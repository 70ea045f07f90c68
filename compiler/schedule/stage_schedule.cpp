#include <algorithm>
#include <map>

#include "compiler/schedule/lower.hpp"

namespace shardcheck {
namespace {

// Moves each once-a-step reduction up to just after the last write of what it reduces.
std::vector<Scheduled> with_early_reductions(const SpmdProgram& program,
                                             const std::vector<Scheduled>& order) {
  std::vector<size_t> written_at(program.values.size());
  std::vector<std::pair<size_t, Scheduled>> placed;
  size_t latest = 0;
  for (size_t first = 0, end = 0; first < order.size(); first = end) {
    const auto at = [&](size_t position) -> const SpmdInstruction& {
      return program.instructions[order[position].instruction];
    };
    // The instructions that finish one gradient, or one bucket of them, move together.
    for (end = first + 1;
         at(first).finishes_gradient && end < order.size() && at(end).finishes_gradient;)
      ++end;
    size_t ready = at(first).finishes_gradient ? 0 : first;
    for (size_t i = first; i < end; ++i) {
      for (const int operand : at(i).operands) ready = std::max(ready, written_at[operand]);
    }
    // Nothing may come between the calls of a bucket.
    while (ready < first && at(ready).call() && at(ready).call()->grouped_with_next) ++ready;
    // Reductions keep their order, which is that in which the backward pass finishes them.
    if (at(first).finishes_gradient) ready = latest = std::max(ready, latest);
    for (size_t i = first; i < end; ++i) {
      placed.emplace_back(ready, order[i]);
      if (at(i).result != no_register) written_at[at(i).result] = ready;
      for (const int gradient : at(i).gradients) {
        if (gradient != no_register) written_at[gradient] = ready;
      }
    }
  }
  std::ranges::stable_sort(placed, {}, &std::pair<size_t, Scheduled>::first);
  std::vector<Scheduled> moved;
  moved.reserve(placed.size());
  for (const auto& [ready, one] : placed) moved.push_back(one);
  return moved;
}

}  // namespace

std::vector<Scheduled> StageSchedule::of_stage(const SpmdProgram& program, int stage) const {
  std::map<Section, int> numbers;
  for (size_t number = 0; number < graph.sections().size(); ++number)
    numbers[graph.sections()[number]] = int(number);
  std::vector<Scheduled> order;
  const auto append = [&](const SpmdProgram::Sequence& sequence, int microbatch) {
    for (const int instruction : sequence) {
      if (contains(program.instructions[instruction].stages, stage))
        order.push_back({instruction, microbatch});
    }
  };
  const auto section_of = [&](const Pass& pass) {
    return numbers.find({.body = body_of_microbatch[pass.microbatch],
                         .chunk = pass.chunk,
                         .backward = pass.kind != PassKind::forward});
  };
  // If any pass is split, a whole one is its two parts in turn, so all microbatches keep one order.
  const auto append_pass = [&](const SpmdProgram::Sequence& sequence, const Pass& pass) {
    if (pass.kind == PassKind::forward || is_weight_gradient.empty())
      return append(sequence, pass.microbatch);
    for (const PassKind part : {PassKind::input_gradient, PassKind::weight_gradient}) {
      if (pass.kind != part && pass.kind != PassKind::backward) continue;
      SpmdProgram::Sequence own = sequence;
      std::erase_if(own, [&](int number) {
        return is_weight_gradient[number] != (part == PassKind::weight_gradient);
      });
      append(own, pass.microbatch);
    }
  };
  append(program.sections[Section::prologue], 0);
  for (const std::vector<Pass>& tick : timetable.ticks) {
    for (const Pass& pass : tick) {
      const auto section = timetable.layout[pass.chunk] == stage ? section_of(pass) : numbers.end();
      if (section != numbers.end()) append_pass(program.sections[section->second], pass);
    }
    for (const Pass& pass : tick) {
      if (pass.kind == PassKind::weight_gradient) continue;
      if (const auto section = section_of(pass); section != numbers.end())
        append(program.transfers[section->second], pass.microbatch);
    }
  }
  append(program.sections[Section::epilogue], 0);
  return streams > 1 ? with_early_reductions(program, order) : order;
}

}  // namespace shardcheck
