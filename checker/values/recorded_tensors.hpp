#pragma once

#include <tuple>

#include "checker/values/comparison.hpp"
#include "core/comm/record/record.hpp"
#include "core/program/probe.hpp"

namespace shardcheck {

DType coarser(DType a, DType b);

/// One tensor of a record, with the pieces of all the ranks that hold it.
struct RecordedTensor {
  const RecordedPiece* first = nullptr;
  Probe probe = {};
  Pieces pieces = {};
  double rounding = 0;
  DType precision = DType::float64;  ///< The coarsest that any rank gives.
  /// The coarsest type in its own history, if every rank has followed that.
  std::optional<DType> own_precision = {};

  bool has_shape = true;  ///< Otherwise it was not given, and the pieces are too few to tell.
  bool fits = true;       ///< The pieces have the shapes that the placement gives.
  /// The first holder and its group hold a whole copy.
  bool is_whole = true;
  /// The holders are whole slices of the mesh, as the diagnosis needs.
  bool is_regular = true;

  const TensorId& id() const { return first->id; }
  /// An updated param is what the next step starts from.
  int step_of_use() const { return first->step + (first->updated ? 1 : 0); }
  /// The same for the same tensor in two records.
  std::pair<int, TensorId> key() const { return {step_of_use(), id()}; }

  /// Other sides of a comparison may lack it: it depends on how the work was divided.
  bool is_optional() const {
    return first->is_optional || first->id.microbatch || !first->id.variant.empty();
  }

  /// The record does not say how it is placed on some axes, so it is not whole until `placed`.
  bool is_open() const { return !has_shape && !first->unknown_axes.empty(); }
  RecordedTensor placed(const Placement& placement) const;

  /// The narrowest type that it is known to be computed in.
  DType known_precision() const;

  /// Null unless it is whole and fits.
  Tensor assembled() const;
};

/// `held` against `expected`, or with none its replicas against each other. Nothing if the pieces
/// that the record has are too few to tell anything.
std::optional<Comparison> compare_recorded(const RecordedTensor& held, const Tensor& expected);

/// In the order of findings. They point into `record`. Throws InputError if ranks disagree on a
/// tensor's shape or placement.
std::vector<RecordedTensor> recorded_tensors(const Record& record);

}  // namespace shardcheck
