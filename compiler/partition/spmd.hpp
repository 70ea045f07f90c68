#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "compiler/ops/block_code.hpp"
#include "core/base/finding.hpp"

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
  bool is_backward = false;
  std::vector<int> gradients = {};
  bool is_repeated = false;  ///< A forward instruction, run again in the backward pass.

  bool moves_param = false;  ///< It gathers a param or reduces its gradient: it may be bucketed.
  bool finishes_gradient = false;  ///< It may start as soon as its gradient is ready.
};

/// The whole mesh's work, once. Each rank's program is a selection from it.
struct SpmdProgram {
  using Sequence = std::vector<int>;

  std::vector<SpmdValue> values;
  std::deque<SpmdInstruction> instructions;

  Sequence setup;
  std::vector<Sequence> sections;
  std::vector<Sequence>
      transfers;  ///< For each section, those that follow the tick in which it ran.

  std::vector<Probe> probes;
  std::vector<int> node_of_probe;
  std::vector<Finding> forbidden_calls;  ///< Inserted on an axis of `runtime.manual`.
  std::vector<std::string> warnings;
};

}  // namespace shardcheck
