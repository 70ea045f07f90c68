#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "compiler/ops/block_code.hpp"
#include "compiler/ops/graph.hpp"

namespace shardcheck {

/// Coordinates on the pipeline's axis, ascending. With no pipeline there is only stage 0.
using Stages = std::vector<int>;

/// A register of every rank that computes it. Its shape on a rank follows from the cuts.
struct SpmdValue {
  TensorType type;  ///< Of the whole tensor.
  std::vector<Cuts> cuts;
  Storage storage = Storage::activation;
  bool per_microbatch = false;
};

/// An instruction of every rank of some stages, over SpmdValues.
struct SpmdInstruction : Instruction {
  Stages stages = {};

  /// If set, it stands for this block's code. The backward's operands are the gradient, the
  /// forward's result and the forward's operands; it has a result for each operand that gets a
  /// gradient.
  std::shared_ptr<const BlockCode> block = {};
  int first_inner_probe = 0;  ///< Where the block's own probes begin among the program's.
  bool is_backward = false;
  std::vector<int> gradients = {};
  bool is_repeated = false;  ///< A forward instruction, run again in the backward pass.

  bool moves_param = false;  ///< It gathers a param or reduces its gradient: it may be bucketed.
  bool finishes_gradient = false;  ///< It may start as soon as its gradient is ready.
};

/// A call that had to be inserted on an axis where `runtime.manual` allows only written ones.
struct ForbiddenCall {
  Origin origin;  ///< Of the op that needs it.
  Collective kind = Collective::all_reduce;
  int axis = 0;
};

/// All the mesh's work, once. Each rank's program is a selection from it.
struct SpmdProgram {
  using Sequence = std::vector<int>;

  std::vector<SpmdValue> values;
  std::deque<SpmdInstruction> instructions;

  Sequence setup;
  std::vector<Sequence> sections;
  /// For each section, those that follow the tick in which it ran.
  std::vector<Sequence> transfers;

  /// The graph's, and those that partitioning adds. Lowering adds none.
  Origins origins;
  /// For each origin in the code of a repeated block, the same one in the backward phase.
  std::unordered_map<int, int> origin_when_repeated;

  std::vector<Probe> probes;
  std::vector<int> node_of_probe;
  std::vector<ForbiddenCall> forbidden_calls;  ///< The first for each tensor.
  std::vector<std::string> warnings;
};

}  // namespace shardcheck
