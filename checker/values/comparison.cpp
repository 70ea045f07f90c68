#include "checker/values/comparison.hpp"

#include <algorithm>
#include <cmath>

namespace shardcheck {

void Comparison::measure() {
  const Placement& placement = probe->placement;
  replica_gaps.resize(pieces.mesh->axis_count());
  for (const int axis : pieces.mesh->long_axes()) {
    if (placement.is_replicated_on(axis))
      replica_gaps[axis] = pieces.replica_gap(axis, placement, leeway);
  }
  if (!expected) {
    distance.magnitude = magnitude(assembled());
  } else if (!has_wrong_shape()) {
    distance = pieces.distance_from(expected, placement, leeway);
  }
}

void Comparison::measure_each_rank(const Tensor& whole) {
  const Mesh& mesh = *pieces.mesh;
  const Placement& placement = probe->placement;
  const auto holds_piece = [&](int rank) { return bool(pieces.of_rank[rank]); };
  for (int rank = 0; rank < mesh.rank_count(); ++rank) {
    if (!holds_piece(rank) ||
        !std::ranges::all_of(mesh.group(rank, placement.partial_axes()), holds_piece))
      continue;
    errors_by_rank[rank] = pieces.distance_on(rank, whole, placement, leeway).error;
    distance.error = worse(distance.error, errors_by_rank[rank]);
  }
}

void Comparison::measure_again() {
  const double size = distance.magnitude;
  if (layout == Layout::regular) {
    measure();
  } else if (layout == Layout::irregular && expected && !has_wrong_shape()) {
    distance.error = 0;
    measure_each_rank(expected);
  }
  distance.magnitude = size;
}

Tensor Comparison::assembled() const {
  return pieces.assembled({DType::float64, probe->type.shape}, probe->placement);
}

double Comparison::largest_gap() const {
  double gap = 0;
  for (const double one : replica_gaps) gap = worse(gap, one);
  return gap;
}

double Comparison::error() const {
  if (layout == Layout::misfit || has_wrong_shape()) return HUGE_VAL;
  return worse(distance.error, largest_gap());
}

bool Comparison::is_finite() const {
  return std::isfinite(error()) && std::isfinite(distance.magnitude);
}

}  // namespace shardcheck
