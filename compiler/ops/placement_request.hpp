#pragma once

#include "core/base/location.hpp"
#include "core/mesh/placement.hpp"

namespace shardcheck {

/// What a spec's rules ask of one tensor: a placement on some axes.
struct PlacementRequest {
  Placement placement = {};
  Axes axes = {};
  bool ordered = false;  ///< The order of the cuts is given, rather than the mesh's.
  Location location = {};
  Axes grouped = {};  ///< Not among `axes`: along these, each rank has the rows of its experts.

  static PlacementRequest exactly(Placement placement, const Mesh& mesh);

  /// `base`, changed on the axes asked for. Throws InputError if some are `grouped`.
  Placement over(const Placement& base, const Shape& shape, const Mesh& mesh) const;
};

}  // namespace shardcheck
