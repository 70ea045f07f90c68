#include "compiler/ops/placement_request.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

void check_blocks(const Placement& placement, const Shape& shape, const Mesh& mesh,
                  const Location& location) {
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Cuts& cuts = placement.cuts[dim];
    if (std::ranges::all_of(cuts, &Cut::is_plain) || divides_evenly(shape[dim], cuts, mesh))
      continue;
    throw InputError(
        location,
        text("a strided or zigzag shard must divide its dim evenly, and {} does not divide {}",
             describe(placement, mesh), shape));
  }
}

}  // namespace

PlacementRequest PlacementRequest::exactly(Placement placement, const Mesh& mesh) {
  return {.placement = std::move(placement), .axes = mesh.long_axes(), .ordered = true};
}

Placement PlacementRequest::over(const Placement& base, const Shape& shape,
                                 const Mesh& mesh) const {
  if (!grouped.empty()) {
    throw InputError(
        location, "`grouped` is only for a step that has the rows of a `dispatch`",
        "cut the experts' weights with shard(0). In a block, send rows with all_to_all");
  }
  Placement result = base;
  for (const int axis : axes) {
    const bool same_cut = base.cut_by(axis) && base.cut_by(axis) == placement.cut_by(axis) &&
                          base.dim_cut_by(axis) == placement.dim_cut_by(axis);
    if (same_cut) continue;
    result.adopt(axis, placement);
    if (const int dim = placement.dim_cut_by(axis); dim >= 0) std::ranges::sort(result.cuts[dim]);
  }
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (ordered || result.cuts[dim].size() == placement.cuts[dim].size())
      result.cuts[dim] = placement.cuts[dim];
  }
  check_blocks(result, shape, mesh, location);
  return result;
}

}  // namespace shardcheck
