#pragma once

#include <vector>

#include "compiler/ops/graph.hpp"
#include "compiler/partition/spmd.hpp"

namespace shardcheck {

/// A value, and what its pieces mean.
struct PlacedValue {
  int value = no_register;
  Placement placement = {};
};

/// Appends instructions to an SpmdProgram.
class Emitter {
 public:
  /// Where and for whom new instructions are.
  struct Context {
    int section = 0;
    Stages stages = {0};
    int origin = 0;
    bool in_setup = false;
    bool within_fused_kernel = false;
    bool moves_param = false;
    bool finishes_gradient = false;
    SpmdProgram::Sequence* copy_to = nullptr;  ///< Also gets each new instruction's number.
  };

  Emitter(SpmdProgram& program, const Graph& graph, const Mesh& mesh, int stage_axis,
          Axes manual_axes);

  const Mesh& mesh() const { return mesh_; }
  SpmdProgram& program() { return program_; }
  const TensorType& type(const PlacedValue& placed) const {
    return program_.values[placed.value].type;
  }

  PlacedValue new_value(TensorType type, Placement placement);
  SpmdInstruction& append(Instruction instruction);

  PlacedValue emit(Action action, const std::vector<PlacedValue>& operands, TensorType type,
                   Placement placement);
  void emit_into(const PlacedValue& result, Action action,
                 const std::vector<PlacedValue>& operands);

  /// Puts the current origin's call in the list of ops.
  void mark();

  /// `function` of `a` and `b`, typed and placed as `a`.
  PlacedValue combine(Function function, const PlacedValue& a, const PlacedValue& b);
  PlacedValue scalar(double value);

  /// The index at which each rank's piece of a dim begins.
  PlacedValue piece_start(int64_t size, const Cuts& cuts);

  /// `x` times `numerator / denominator`, as the op `scale`.
  PlacedValue scale(const PlacedValue& x, int64_t numerator, int64_t denominator);

  /// An inserted collective.
  PlacedValue call(Call call, const PlacedValue& x, Placement placement, const char* reason);

  /// Sends `x` from one stage into `result` on another. In a body, this follows the tick in which
  /// section `after` runs.
  void transfer(const PlacedValue& x, int from, int to, const PlacedValue& result, int after);

  Context context;

 private:
  void refuse_if_manual(const Call& call);

  SpmdProgram& program_;
  const Graph& graph_;
  const Mesh& mesh_;
  int stage_axis_;
  Axes manual_axes_;
};

}  // namespace shardcheck
