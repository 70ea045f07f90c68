#pragma once

#include <map>
#include <vector>

#include "compiler/ops/graph.hpp"
#include "compiler/partition/partitioner.hpp"

namespace shardcheck {

/// A value, and what its pieces mean.
struct PlacedValue {
  int value = no_register;
  Placement placement = {};
};

/// What the ranks know of one node::Route. compiler/partition/routed_rows.hpp works with it.
struct Routing {
  /// How rows lie when the experts are cut over some axes, or over none. Each value is a vector
  /// that is the rank's own, and is absent if it is not needed.
  struct Layout {
    Cuts cuts = {};
    PlacedValue experts = {};  ///< Of each row. Padding has one beyond the last.
    PlacedValue order =
        {};  ///< Of each row, its place among the slots, or among the rows that arrived.
    PlacedValue leaving =
        {};  ///< The rows to send, or -1, if other ranks that have them send the rest.
    PlacedValue sent = {};  ///< Rows, for each member of the all_to_all.
    PlacedValue received = {};
    int64_t planned_rows = 0;
  };

  int node = 0;
  Stages stages = {};
  PlacedValue ids = {};
  Shape slots = {};  ///< The largest piece of `ids`, to which the others are padded.
  int probe = -1;
  std::map<Axes, Layout> layouts = {};
  PlacedValue positions = {};  ///< Of the rows of a rank's own tokens, in the whole tensor.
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

  Emitter(SpmdProgram& program, const Graph& graph, const PartitionOptions& options);

  const Graph& graph() const { return graph_; }
  const PartitionOptions& options() const { return options_; }
  const Mesh& mesh() const { return options_.mesh; }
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

  PlacedValue cast(const PlacedValue& x, DType dtype);

  /// An inserted collective. `sizes` are its other operands, if it takes them from data.
  PlacedValue call(Call call, const PlacedValue& x, Placement placement, const char* reason,
                   std::vector<PlacedValue> sizes = {});

  /// Sends `x` from one stage into `result` on another. In a body, this follows the tick in which
  /// section `after` runs.
  void transfer(const PlacedValue& x, int from, int to, const PlacedValue& result, int after);

  Context context;
  std::map<int, Routing> routings;  ///< By node.

 private:
  void refuse_if_manual(const Call& call);

  SpmdProgram& program_;
  const Graph& graph_;
  const PartitionOptions& options_;
};

}  // namespace shardcheck
