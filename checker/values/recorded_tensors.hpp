#pragma once

#include <tuple>

#include "checker/values/pieces.hpp"
#include "core/comm/record/record.hpp"
#include "core/program/probe.hpp"

namespace shardcheck {

/// The step that uses it, its key, and its microbatch or -1.
using TensorId = std::tuple<int, std::string, int>;

/// One tensor of a record, with the pieces of all the ranks that hold it.
struct RecordedTensor {
  const RecordedPiece* first = nullptr;
  Probe probe = {};
  Pieces pieces = {};
  double rounding = 0;
  DType precision = DType::float64;  ///< The coarsest that any rank gives.

  bool has_shape = true;  ///< Otherwise it was not given, and the pieces are too few to tell.
  bool fits = true;       ///< The pieces have the shapes that the placement gives.
  /// The first holder and its group hold a whole copy.
  bool is_whole = true;
  /// The holders are whole slices of the mesh, as the diagnosis needs.
  bool is_regular = true;

  TensorId id() const;

  /// Other sides of a comparison may lack it: it depends on how the work was divided.
  bool is_optional() const {
    return first->is_optional || first->microbatch || !first->variant.empty();
  }

  /// The record does not say how it is placed on some axes, so it is not whole until `placed`.
  bool is_open() const { return !has_shape && !first->unknown_axes.empty(); }
  RecordedTensor placed(const Placement& placement) const;

  /// Null unless it is whole and fits.
  Tensor assembled() const;
};

/// In the order of findings. They point into `record`. Throws InputError if ranks disagree on a
/// tensor's shape or placement.
std::vector<RecordedTensor> recorded_tensors(const Record& record);

}  // namespace shardcheck
