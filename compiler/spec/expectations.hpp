#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/spec/placement_rule.hpp"
#include "core/base/finding.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// `all_reduce(dp+tp) for layers.*.h in backward`, or `...` for any run of ops.
struct OpPattern {
  std::string written;
  Location location;
  std::string op = {};  ///< Empty for `...`.
  std::optional<Axes> axes = {};
  std::string serves = {};  ///< Empty for any step.
  std::optional<Phase> phase = {};
};

/// `pp=0`: the ranks with these coordinates.
struct RankSelector {
  std::vector<std::pair<int, int>> coordinates;

  bool selects(const Mesh& mesh, int rank) const;
};

struct ExpectedOps {
  RankSelector ranks;
  Location location;
  bool communication_only = false;
  std::vector<OpPattern> patterns = {};
};

struct ExpectedCount {
  RankSelector ranks;
  OpPattern pattern;
  int64_t least = 0;
  int64_t most = INT64_MAX;
};

struct ExpectedValue {
  std::string name;
  Location location;
  Shape shape = {};
  std::vector<double> values = {};
};

struct Tolerance {
  std::string pattern;
  Location location;
  double atol = 0;
  double rtol = 0;
};

struct Limit {
  double value = 0;
  Location location;
};

struct ExpectedFailure {
  FindingKind kind = FindingKind::value;
  Location location = {};
  std::optional<std::string> tensor = {};
  std::optional<std::string> axis = {};
  std::optional<double> factor = {};
};

/// The spec's `expect`, with the cases that apply folded in.
struct Expectations {
  std::vector<ExpectedOps> ops;
  std::vector<ExpectedCount> counts;
  std::vector<ExpectedValue> values;
  std::vector<PlacementRule> placements;
  std::vector<Limit> max_bytes_sent;
  std::vector<Limit> max_memory;
  std::vector<Limit> max_step_time;
  std::vector<Limit> streams;
  std::vector<Limit> sync_batch_norm;
  std::optional<Tolerance> plain_tolerance;
  std::vector<Tolerance> tolerances;
  std::optional<ExpectedFailure> fails;
  std::vector<std::string> notes;  ///< On cases that no run of the spec would check.
};

}  // namespace shardcheck
