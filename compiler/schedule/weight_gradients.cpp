#include "compiler/schedule/weight_gradients.hpp"

#include <algorithm>
#include <set>

namespace shardcheck {
namespace {

std::vector<int> results_of(const SpmdInstruction& instruction) {
  std::vector<int> results = instruction.gradients;
  results.push_back(instruction.result);
  std::erase(results, no_register);
  return results;
}

// The values that another chunk reads, and the gradients of activations.
std::vector<bool> urgent_values(const SpmdProgram& program, const Graph& graph) {
  std::vector<bool> is_urgent(program.values.size());
  std::vector<size_t> made_in(program.values.size());
  for (size_t section = 0; section < program.sections.size(); ++section) {
    for (const int number : program.sections[section]) {
      for (const int result : results_of(program.instructions[number])) made_in[result] = section;
    }
  }
  for (size_t section = 0; section < program.sections.size(); ++section) {
    if (!graph.sections()[section].in_body()) continue;
    for (const int number : program.transfers[section]) {
      for (const int operand : program.instructions[number].operands) is_urgent[operand] = true;
    }
    for (const int number : program.sections[section]) {
      const SpmdInstruction& instruction = program.instructions[number];
      const auto* observe = std::get_if<action::Observe>(&instruction.action);
      const bool is_of_activation =
          observe && program.probes[observe->probe].role == Probe::Role::step_gradient &&
          !graph[graph[program.node_of_probe[observe->probe]].forward].from_params;
      for (const int operand : instruction.operands) {
        if (is_of_activation || made_in[operand] != section) is_urgent[operand] = true;
      }
    }
  }
  return is_urgent;
}

void split_section(const SpmdProgram& program, const SpmdProgram::Sequence& sequence,
                   std::vector<bool>& is_urgent, std::vector<bool>& can_wait) {
  const auto at = [&](size_t position) -> const SpmdInstruction& {
    return program.instructions[sequence[position]];
  };
  std::set<int> late_values;
  std::set<int> early_origins;
  // The calls of a bucket go together.
  for (size_t end = sequence.size(), first = end; end > 0; end = first) {
    for (--first; first > 0 && at(first - 1).call() && at(first - 1).call()->grouped_with_next;)
      --first;
    bool is_early = false;
    for (size_t i = first; i < end; ++i)
      is_early = is_early || std::ranges::any_of(results_of(at(i)),
                                                 [&](int value) { return bool(is_urgent[value]); });
    for (size_t i = first; i < end; ++i) {
      can_wait[sequence[i]] = !is_early;
      if (is_early) early_origins.insert(at(i).origin);
      for (const int operand : at(i).operands) is_urgent[operand] = is_urgent[operand] || is_early;
      for (const int result : is_early ? std::vector<int>{} : results_of(at(i)))
        late_values.insert(result);
    }
  }
  // A probe follows its tensor, and an op is listed where it begins.
  for (size_t i = 0; i < sequence.size(); ++i) {
    if (std::holds_alternative<action::Observe>(at(i).action))
      can_wait[sequence[i]] = late_values.contains(at(i).operands[0]);
    if (std::holds_alternative<action::Mark>(at(i).action) && !at(i).block)
      can_wait[sequence[i]] = !early_origins.contains(at(i).origin);
  }
}

}  // namespace

std::vector<bool> find_weight_gradients(const SpmdProgram& program, const Graph& graph) {
  std::vector<bool> is_urgent = urgent_values(program, graph);
  std::vector<bool> can_wait(program.instructions.size());
  for (size_t number = 0; number < program.sections.size(); ++number) {
    const Section& section = graph.sections()[number];
    if (section.in_body() && section.backward)
      split_section(program, program.sections[number], is_urgent, can_wait);
  }
  return can_wait;
}

}  // namespace shardcheck
