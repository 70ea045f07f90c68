#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/base/location.hpp"
#include "core/comm/call.hpp"
#include "core/mesh/placement.hpp"
#include "core/ops/fused.hpp"
#include "core/ops/op.hpp"
#include "core/program/probe.hpp"

// What the compiler gives, and every backend runs: for each rank, a straight line of instructions
// over registers of known types. Nothing branches on data, so a program's calls, bytes and memory
// are known without running it. `y: x @ w`, with the 6 rows of `w` cut over two ranks of tp and `y`
// placed as replicated, prints (core/program/printer.hpp) as:
//
//   ranks 0-1
//   setup:
//     %0 = feed 1 {tp: shard(0)} : float64[3, 8]
//   step:
//     %1 = feed 0 replicated : float64[4, 6]
//     %2 = take_piece dim=1 over=tp %1 : float64[4, 3]
//     # y: matmul
//     %3 = contract ab,bc->ac %2 %0 : float64[4, 8]
//     %4 = all_reduce(tp) sum %3 : float64[4, 8]
//     observe y %4
//
// A Program is sent to real ranks field by field, so each action is an aggregate of plain fields.
namespace shardcheck {

enum class Phase : uint8_t { forward, backward, update };

std::string_view to_string(Phase phase);

/// The spec's call that instructions came from.
struct Origin {
  std::string op;      ///< Its name in lists of ops, such as `gelu_grad`; empty if not listed.
  std::string serves;  ///< The step or param.
  Location location;
  Phase phase = Phase::forward;
  /// For attention, the share of its scores that a kernel computes: it skips those after the query.
  std::optional<double> share_of_scores = {};

  /// What findings say that it computes.
  TensorId tensor() const {
    return phase == Phase::backward ? gradient_of(serves) : parse_tensor_id(serves);
  }
};

/// What an instruction may do besides a primitive, a fused kernel or a call.
namespace action {

/// Takes this rank's piece of a tensor of the Data.
struct Feed {
  int source = 0;
  Shape whole;
  Placement placement;
  bool operator==(const Feed&) const = default;
};

/// Cuts this rank's part out of the operand.
struct TakePiece {
  int dim = 0;
  Cuts cuts;
  bool operator==(const TakePiece&) const = default;
};

/// The int64 index at which this rank's piece of a dim begins.
struct PieceStart {
  int64_t size = 0;
  Cuts cuts;
  bool operator==(const PieceStart&) const = default;
};

/// Takes indices along a dim: those of this microbatch, or the only ones given.
struct TakeSegments {
  int dim = 0;
  std::vector<Segments> by_microbatch;
  bool operator==(const TakeSegments&) const = default;
};

/// The training step, from 0, as an int64.
struct StepNumber {
  bool operator==(const StepNumber&) const = default;
};

/// The operand itself. It is how a variable is read and written.
struct Move {
  bool operator==(const Move&) const = default;
};

/// Adds the operand to the result's register, which starts each training step empty.
struct Accumulate {
  bool operator==(const Accumulate&) const = default;
};

/// Nothing. It is where the call of its origin stands in lists of ops.
struct Mark {
  bool operator==(const Mark&) const = default;
};

/// The rank's code has an error here, so it goes no further. A program with one never runs on
/// data, but its calls are played: an earlier mismatch may be what has caused the error.
struct Halt {
  bool operator==(const Halt&) const = default;
};

/// Hands the operand to the Sink. It has no result.
struct Observe {
  int probe = 0;
  bool operator==(const Observe&) const = default;
};

}  // namespace action

using Action =
    std::variant<Op, FusedKernel, Call, action::Feed, action::TakePiece, action::PieceStart,
                 action::TakeSegments, action::StepNumber, action::Move, action::Accumulate,
                 action::Mark, action::Halt, action::Observe>;

constexpr int no_register = -1;

struct Instruction {
  Action action;
  std::vector<int> operands = {};  ///< Registers.
  int result = no_register;
  int origin = 0;
  const char* reason = "";  ///< For an inserted call, the rule that asked for it.

  const Call* call() const { return std::get_if<Call>(&action); }

  /// Whether its result is its operand, or a view of it.
  bool is_alias() const {
    const Op* op = std::get_if<Op>(&action);
    return op ? is_view(*op) : std::holds_alternative<action::Move>(action);
  }

  bool operator==(const Instruction&) const = default;
};

/// The instruction's primitive, if it is of that kind.
template <class Primitive>
const Primitive* primitive_of(const Instruction& instruction) {
  return std::get_if<Primitive>(std::get_if<Op>(&instruction.action));
}

/// What a register's bytes count as. Params and optimizer state last from step to step.
enum class Storage : uint8_t {
  activation,
  within_fused_kernel,
  gradient,
  gathered_param,  ///< Kept for the backward pass, in one copy that all microbatches share.
  param,
  optimizer
};

constexpr bool is_persistent(Storage storage) {
  return storage == Storage::param || storage == Storage::optimizer;
}

struct Register {
  TensorType type;
  Storage storage = Storage::activation;
  bool per_microbatch = false;  ///< It has a slot for each.
  int first_slot = 0;

  int slot(int microbatch) const { return first_slot + (per_microbatch ? microbatch : 0); }
};

/// One execution of an instruction.
struct Issue {
  int instruction = 0;
  int microbatch = 0;
  int freed_end = 0;  ///< Slots in `freed`, from the previous issue's end to here, then die.
};

/// A straight line that some ranks run for each training step. A microbatch's instructions are
/// stored once, and the schedule issues them for each.
struct Program {
  std::vector<int> ranks;
  std::vector<Register> registers;
  std::vector<Instruction> instructions;
  std::vector<Issue> schedule;
  size_t setup_length = 0;  ///< The issues that only the first training step runs.
  std::vector<int> freed;
  int slot_count = 0;

  const Instruction& issued(size_t position) const {
    return instructions[schedule[position].instruction];
  }

  /// Whether an instruction belongs to a microbatch, rather than to the step around them.
  bool is_per_microbatch(const Instruction& instruction) const;

  /// Gives registers their slots, and frees each after its last use. Call it after any change.
  void plan_slots(int microbatches);
};

/// What every rank of a mesh runs.
struct MeshProgram {
  Mesh mesh;
  std::vector<Program> distinct;  ///< Ranks that would run the same instructions share one.
  std::vector<int> program_of_rank;
  std::vector<Origin> origins;
  std::vector<Probe> probes;
  int microbatches = 1;
  int streams = 1;

  const Program& program(int rank) const { return distinct[program_of_rank[rank]]; }
};

}  // namespace shardcheck
