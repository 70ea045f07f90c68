#pragma once

#include <vector>

#include "compiler/ops/factors.hpp"

// How a primitive runs on a mesh, by the rules in docs/placement.md. Nothing here looks at bytes.
//
// Each function gives a Choice: once the caller has moved the operands to its placements, every
// rank can run the primitive on its own pieces, and the results are the pieces of `Choice::result`.
// There always is one, since all operands can be made whole. Nothing here emits an instruction.
namespace shardcheck {

/// What a choice may depend on, of one operand.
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

/// Picks the placements in which one primitive runs. For `x @ w` with the rows of `w` cut over tp,
/// it cuts the columns of `x` alike; the result is partial over tp.
///
/// Two hints may be null. `given` places the dims that no operand has, as when the gradient of a
/// sum is spread back over the summed dim. `wanted` is where the step's `place` will move the
/// result, so that an operand which must be reduced can be scattered that way at once.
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
