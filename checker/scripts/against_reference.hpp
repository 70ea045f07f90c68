#pragma once

#include <set>

#include "checker/result/plan_summary.hpp"
#include "checker/scripts/wholes.hpp"

namespace shardcheck::scripts {

/// A tensor of the mesh that is not the reference's.
struct Difference {
  Moment moment;
  Slot::Kind kind = Slot::Kind::param;
  SourceLine source = {};
  Margin margin = {};
  Tensor got = {};
  Tensor expected = {};
  SourceLine named_at = {};
  int64_t later = 0;  ///< How many more tensors of this role differ.
};

/// A module's output that has rows which the reference's lacks.
struct OutputDifference {
  const Output* output = nullptr;
  const Output* before = nullptr;  ///< What the same rank recorded last, if anything.
  Margin margin = {};
};

/// The widened mesh held against the reference, step by step.
struct Agreement {
  ValueSummary values = {};
  std::map<TensorId, TensorType> types = {};
  std::vector<Difference> differences = {};  ///< One of each role, with buffers apart.
  std::optional<OutputDifference> model_output = {};
  std::optional<OutputDifference> inner_output = {};  ///< It only locates a fault.
  std::set<std::string> uncompared_gradients = {};    ///< Of params that either side trains.
  std::set<std::string> uncompared_buffers = {};
  std::map<std::string, int64_t> counts = {};  ///< Of the tensors compared, by kind.
  bool has_nonzero_gradient = false;

  bool holds() const { return differences.empty() && !model_output; }
};

Agreement hold_against_reference(const ScriptRun& mesh, const ScriptRun& reference);

/// How a step's gradients relate to the reference's, taken all together.
struct GradientRelation {
  bool agree = false;
  std::optional<double> factor = {};  ///< If one constant makes all of them.
};

/// Raw gradients whose replicas differ have yet to be reduced, so their mean or sum may agree too.
GradientRelation relate_gradients(const ScriptRun& mesh, const ScriptRun& reference, int step,
                                  Role role);

}  // namespace shardcheck::scripts
