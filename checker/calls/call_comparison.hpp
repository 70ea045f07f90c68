#pragma once

#include <optional>
#include <span>

#include "core/base/finding.hpp"
#include "core/comm/record/record.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// Holds the calls of any number of ranks against those that they should have made.
class CallComparison {
 public:
  /// The names say whose calls they are, as in "the plan". A plan does not bind waits, nor how
  /// non-blocking calls are batched.
  CallComparison(std::string wanted_name, std::string made_name, bool wants_plan)
      : wanted_name_(std::move(wanted_name)),
        made_name_(std::move(made_name)),
        wants_plan_(wants_plan) {}

  /// If either side `is_cut_short`, only the calls that both reach are compared.
  void add_rank(int rank, std::span<const RecordedCall> wanted, std::span<const RecordedCall> made,
                bool is_cut_short = false);

  /// The earliest difference, with every rank that differs.
  std::optional<Finding> finding() const;

  int64_t calls_compared() const { return calls_compared_; }

 private:
  std::string wanted_name_;
  std::string made_name_;
  bool wants_plan_;
  std::optional<Finding> earliest_;
  std::pair<int, size_t> earliest_place_;
  std::vector<int> differing_;
  int64_t calls_compared_ = 0;
};

/// The first call that a real rank made in this training step and the plan lacks.
std::optional<Finding> find_stray_call(const MeshProgram& programs, const Run& run, int step);

}  // namespace shardcheck
