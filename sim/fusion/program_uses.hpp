#pragma once

#include <vector>

#include "core/program/program.hpp"

namespace shardcheck {

/// When a program issues each instruction, and which instructions use each register.
struct ProgramUses {
  explicit ProgramUses(const Program& program);

  /// Whether a reader at position `until` finds in `reg` what one at `from` did, for its
  /// microbatch.
  bool stays_unchanged(int reg, size_t from, size_t until) const;

  struct Issues {
    int count = 0;
    size_t first = 0;
    size_t last = 0;
    int first_microbatch = 0;
  };

  const Program& program;
  std::vector<Issues> issues;             ///< By instruction.
  std::vector<int> in_order;              ///< The instructions, by their first issue.
  std::vector<std::vector<int>> writers;  ///< By register.
  std::vector<std::vector<int>> readers;
};

/// Replaces each issue by what `replace` appends for it. Slots must be planned again afterwards.
template <class Replace>
void rewrite_schedule(Program& program, const Replace& replace) {
  std::vector<Issue> schedule;
  schedule.reserve(program.schedule.size());
  const size_t setup_length = program.setup_length;
  for (size_t position = 0; position < program.schedule.size(); ++position) {
    replace(program.schedule[position], schedule);
    if (position + 1 == setup_length) program.setup_length = schedule.size();
  }
  program.schedule = std::move(schedule);
}

}  // namespace shardcheck
