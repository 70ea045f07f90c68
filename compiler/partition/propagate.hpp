#pragma once

#include <vector>

#include "compiler/ops/factors.hpp"

// How a primitive runs on a mesh, by the rules in docs/placement.md. Nothing here looks at bytes.
namespace shardcheck {

struct OperandState {
  Placement placement;
  int node = 0;
  bool from_params = false;
  bool needs_gradient = false;
  bool is_zero = false;  ///< A constant zero, which is as good as a partial sum.
  bool is_floating = true;
};

struct Choice {
  std::vector<Placement> operands;
  Placement result;
  Cuts indexed = {};  ///< Of Factors::indexed.
};

/// `given`, if not null, cuts the dims that only the result has. `wanted`, if not null, is where
/// the step's `place` will move the result.
Choice choose(const Factors& factors, const std::vector<OperandState>& operands,
              const Placement* given, const Placement* wanted);

/// The choice that makes as much as it can of `wanted`'s cuts directly, from operands cut to match.
Choice choose_for_result(const Factors& factors, const Placement& wanted);

/// Keeps the cuts whose chunks line up in both shapes. Unless `may_stride`, the result has only
/// plain cuts and those that passed through as they were.
Choice choose_for_reshape(const Shape& from, const Shape& to, const Placement& placement,
                          const Mesh& mesh, bool may_stride);

/// For each node, the cuts that its step's `place` would have of it; of no dims where there are
/// none.
std::vector<Placement> wanted_cuts(const Graph& graph, const Mesh& mesh);

}  // namespace shardcheck
