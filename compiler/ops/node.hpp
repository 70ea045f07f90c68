#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "compiler/ops/keep_gathered.hpp"
#include "compiler/ops/placement_request.hpp"
#include "compiler/ops/value.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

struct BlockCode;

/// What a gradient rule may see: the gradient of a node's result, and the node's own tensors.
struct Backward {
  Value forward;
  Value gradient;

  /// An operand, as the forward op consumed it.
  Value operand(int index) const;
  Value result() const;
  const TensorType& operand_type(int index) const;

  /// Has `value`, an operand's gradient, cut as the operand was on the dims that only it has.
  Value placed_like(Value value, int index) const;
};

/// The nodes that are no primitive. They give a graph its structure.
namespace node {

/// A tensor of the Data, made anew for each training step.
struct Input {
  int source = 0;
  Placement placement;
};

/// A tensor that lasts from step to step. It starts as a tensor of the Data, or else as `initial`.
struct Variable {
  Storage storage = Storage::optimizer;
  std::optional<int> source = {};
  double initial = 0;
  std::optional<Placement> placement = {};  ///< If not given, as its first use wants it.
  int beside = -1;                          ///< The param on whose stages it lives.

  // For a param:
  Placement in_use = {};     ///< As `place` has it.
  Placement in_update = {};  ///< As its gradient ends, and the optimizer works.
  int sharding_level = 0;
  KeepGathered keep_gathered = KeepGathered::no;
};

/// (variable, value)
struct Store {};

struct StepNumber {};

/// An input's rows for the current microbatch: a chunk of each rank's piece, unless they are given.
struct Microbatch {
  std::shared_ptr<const std::vector<Segments>> rows = {};
};

/// The indices of those rows in the full batch.
struct MicrobatchRows {
  std::shared_ptr<const std::vector<Segments>> rows;
};

/// Brings a value into the section that uses it: from another stage, or out of a param's shards.
struct Enter {};

/// The operand, under a name. `request` redistributes it.
struct Named {
  std::optional<PlacementRequest> request = {};
  std::optional<Probe> gradient_probe = {};
  const char* reason = "place";
  int route = -1;              ///< The node::Route of its rows, if the request groups them.
  bool is_kept = false;        ///< The backward pass does not recompute it.
  bool gathers_again = false;  ///< The backward pass repeats whatever moves it.
};

/// Its first operand. The gradient goes through `rule` to operand `receiver`; with no rule,
/// nowhere.
struct Redirect {
  int receiver = 0;
  std::function<Value(const Backward&)> rule = {};
};

/// Makes the operand whole, or takes each rank's partial result for the whole one. The second is
/// wrong on purpose: it is batch norm without synchronisation.
struct Whole {
  bool by_pretending = false;
};

struct Observe {
  Probe probe;
};

/// The forward node that is its operand: that node's result, or one of its operands as consumed.
struct Saved {
  int operand = -1;
};

/// Divides a gradient by the count of the mean `forward`.
struct MeanShare {};

/// Adds the gradients of `forward`, and moves the sum to the placement that it was computed in.
struct GradientSum {};

/// Adds its operand over the microbatches, for the value `total_of` outside them.
struct Accumulate {
  int total_of = -1;
};

/// Adds its operands with the least traffic. With a `placement`, the sum is moved there, on the
/// stages of the param `forward` or else on all.
struct Total {
  std::optional<Placement> placement = {};
};

/// (ids, and perhaps the tokens, whose cuts it follows). Each element of `ids` is a *slot*, which
/// names an expert. Sorted by expert, and otherwise row-major, the slots are *rows*. This gives
/// each row's expert.
struct Route {
  int64_t experts = 0;
};

/// (x, route): from a vector for each slot to one for each row. The last dim of slots may be
/// broadcast.
struct Dispatch {
  bool repeats_tokens = false;  ///< The spec gave a vector for each token, so `combine` adds slots.
};

/// (rows, route): back to a vector for each slot.
struct Undispatch {};

/// Hand-written code, forward. Its backward takes the gradient, and gives no tensor itself.
struct BlockForward {
  std::shared_ptr<const BlockCode> code;
};
struct BlockBackward {};

/// What that backward gives for one operand.
struct BlockGradient {
  int operand = 0;
};

/// In a block's own graph: an outside tensor's piece, or for -1 the gradient that enters.
struct Piece {
  int operand = -1;
};

}  // namespace node

using NodeKind =
    std::variant<Op, Call, node::Input, node::Variable, node::Store, node::StepNumber,
                 node::Microbatch, node::MicrobatchRows, node::Enter, node::Named, node::Redirect,
                 node::Whole, node::Observe, node::Saved, node::MeanShare, node::GradientSum,
                 node::Accumulate, node::Total, node::Route, node::Dispatch, node::Undispatch,
                 node::BlockForward, node::BlockBackward, node::BlockGradient, node::Piece>;

/// What new nodes take from the code that is building the graph.
struct NodeContext {
  int origin = 0;
  int section = 0;
  int forward = -1;          ///< For a backward node, the node whose gradient it computes.
  int recompute_group = -1;  ///< A place in the graph's `recomputed`.
  bool within_fused_kernel = false;
  bool tracks_gradients = true;
};

struct Node : NodeContext {
  NodeKind kind;
  std::vector<int> operands;
  TensorType type;

  bool needs_gradient = false;
  bool from_params = false;  ///< Computed from params and constants alone.
  bool constant = false;   ///< Computed from no tensor of the Data, so any rank can make any piece.
  bool is_number = false;  ///< A plain number, which has no say in a result's type.
  bool ends_call = false;  ///< The value of one of the spec's calls.
  int placed_like = -1;    ///< See Backward::placed_like.

  template <class Kind>
  const Kind* as() const {
    if constexpr (std::is_constructible_v<Op, Kind> && !std::is_same_v<Kind, Op>) {
      return std::get_if<Kind>(std::get_if<Op>(&kind));
    } else {
      return std::get_if<Kind>(&kind);
    }
  }

  /// Whether it stands for its first operand.
  bool is_transparent() const {
    return as<node::Named>() || as<node::Enter>() || as<node::Redirect>() || as<node::Whole>();
  }

  bool is_param() const {
    const auto* variable = as<node::Variable>();
    return variable && variable->storage == Storage::param;
  }
};

}  // namespace shardcheck
