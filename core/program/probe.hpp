#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/base/location.hpp"
#include "core/base/tensor_id.hpp"
#include "core/mesh/placement.hpp"

namespace shardcheck {

/// A named tensor whose pieces the ranks hand to the Sink.
struct Probe {
  enum class Role : uint8_t {
    step,
    step_gradient,
    share,              ///< One block's share of a gradient, as it leaves the block.
    replaced_gradient,  ///< A param's, before a step of `after` replaces it.
    param_gradient,
    updated,     ///< A param or other state, at the end of the training step.
    data,        ///< An input or an initial value, in the programs that make the Data.
    routing,     ///< The experts that a `dispatch` was given. It is compared with nothing.
    inner_step,  ///< A step inside an opened block. On a mesh it has no type and no placement.
  };

  /// How one microbatch's tensor relates to the full batch's.
  enum class Part : uint8_t {
    same,     ///< There is only one, or the reference has the same microbatches.
    rows,     ///< It is some rows of the batch.
    summand,  ///< The microbatches' tensors add up to it.
    unknown,  ///< Only its replicas can be checked.
  };

  /// A dim that has the rows of a `dispatch`. `placement` gives it plain cuts, but the ranks hand
  /// in the rows that they hold, which checker/values/row_sorter.hpp puts in order.
  struct RoutedDim {
    int dim = 0;
    int routing_probe = 0;
    int64_t experts = 0;
    Axes expert_axes = {};
  };

  TensorId tensor;  ///< Only its name and role.
  Role role = Role::step;
  std::string block = {};  ///< The block that it leaves, if it is a block's value or share.
  std::string alias = {};  ///< For a share, the block's own name for the tensor.
  Location location = {};

  TensorType type = {};  ///< Of the whole tensor, or of one microbatch's.
  Placement placement = {};
  std::vector<RoutedDim> routed = {};

  /// With a pipeline, only ranks at these coordinates of `stage_axis` hold it.
  int stage_axis = -1;
  std::vector<int> stages = {};

  bool per_microbatch = false;
  Part part = Part::same;
  /// For `rows`: row-major, the full batch's tensor is `outer` by `batch` by the rest.
  int64_t outer = 1;
  int64_t batch = 0;
  std::shared_ptr<const std::vector<Segments>> rows = {};  ///< Of each microbatch.

  int64_t order = 0;    ///< Of the findings of one training step, the lowest comes first.
  int source = -1;      ///< For `data`, its number among the sources of the Data.
  int inner_step = -1;  ///< For an `inner_step`, its number among the block's steps.

  /// The same for the same tensor in the reference and on the mesh.
  TensorId id() const {
    TensorId id = tensor;
    if (role == Role::share) id.variant = "as " + alias + " in " + block;
    if (role == Role::replaced_gradient) id.variant = "before `after`";
    return id;
  }
  /// The reference's tensor that a microbatch's is held against, or is a part of.
  TensorId reference_id(int microbatch) const {
    TensorId in_reference = id();
    if (per_microbatch && part == Part::same) in_reference.microbatch = microbatch;
    return in_reference;
  }
  /// `placement`, with the axes that cut by expert shown as `grouped`.
  Placement shown_placement() const {
    Placement shown = placement;
    for (const RoutedDim& one : routed) {
      for (Cut& cut : shown.cuts[one.dim]) cut.by_expert = contains(one.expert_axes, cut.axis);
    }
    return shown;
  }
  bool is_gradient() const {
    return role == Role::step_gradient || role == Role::share || role == Role::replaced_gradient ||
           role == Role::param_gradient;
  }

  int holder_count(const Mesh& mesh) const {
    if (stage_axis < 0) return mesh.rank_count();
    return mesh.rank_count() / mesh.size(stage_axis) * int(stages.size());
  }
};

}  // namespace shardcheck
