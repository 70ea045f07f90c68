#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/eval/scope.hpp"
#include "compiler/eval/written_call.hpp"
#include "compiler/ops/composites.hpp"

namespace shardcheck {

/// What a step may ask of the model around it.
class StepContext {
 public:
  virtual ~StepContext() = default;

  /// The earlier steps whose names match.
  virtual Object::List collect(const std::string& pattern) = 0;

  virtual int microbatch() = 0;
  virtual int microbatch_count() = 0;

  /// Turns the row-major `numbers` of `x`'s elements into those of the full batch's tensor. `key`
  /// tells the call from others.
  virtual Value full_batch_numbers(Value x, Value numbers, uint64_t key) = 0;
};

/// The rank that a block's code is being read for.
struct RankView {
  const Mesh& mesh;
  int rank = 0;
  bool is_reference = false;  ///< One device, on which calls only pass values and gradients on.
  WrittenCalls* log = nullptr;

  Axes asked = {};  ///< The axes on which the code has used the rank's coordinate.

  int index_in(const Axes& axes) {
    for (const int axis : axes) {
      if (mesh.size(axis) > 1) insert_sorted(asked, axis);
    }
    return mesh.index_in_group(rank, axes);
  }
};

/// Where an expression stands.
struct ExprSite {
  enum class Kind : uint8_t { constant, data, model };

  Kind kind;
  const Spec& spec;
  Graph& graph;
  Scope* scope;
  std::string step = {};  ///< The full name of the tensor being defined.
  Phase phase = Phase::forward;

  StepContext* context = nullptr;
  RankView* rank = nullptr;  ///< Only in a block.

  /// For data: the same names as the first training step draws them, which is what `batch` reads.
  Scope* first_step_scope = nullptr;

  int first_argument_node = 0;  ///< Of the call whose body is running.

  /// Set by the last batch_norm evaluated, with its momentum.
  std::optional<std::pair<BatchNorm, double>> statistics = {};
};

}  // namespace shardcheck
