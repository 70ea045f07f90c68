#include "checker/values/open_placement.hpp"

#include <algorithm>

namespace shardcheck {

std::vector<RecordedTensor> possible_placings(const RecordedTensor& held, const Shape& shape,
                                              bool may_be_partial) {
  constexpr size_t most_placements = 4096;
  const int ndim = held.probe.type.ndim();
  if (size_t(ndim) != shape.size()) return {};
  const Shape& piece = held.pieces.of_rank[held.pieces.first_holder()].shape();
  if (piece.size() != shape.size()) return {};
  std::vector<Placement> placements{held.probe.placement};
  // Each unknown axis cuts before those after it, and before the known ones: a batch is split
  // before the model sees it.
  const Axes& axes = held.first->unknown_axes;
  for (auto axis = axes.rbegin(); axis != axes.rend() && placements.size() < most_placements;
       ++axis) {
    std::vector<Placement> more = placements;
    for (const Placement& so_far : placements) {
      for (int dim = 0; dim < ndim; ++dim) {
        if (piece[dim] >= shape[dim] && shape[dim] > 1) continue;
        const size_t known = held.probe.placement.cuts[dim].size();
        for (size_t at = 0; at + known <= so_far.cuts[dim].size(); ++at) {
          Cuts& cuts = more.emplace_back(so_far).cuts[dim];
          cuts.insert(cuts.begin() + int64_t(at), {*axis});
        }
      }
      if (!may_be_partial || !is_floating(held.probe.type.dtype)) continue;
      for (const Reduction op : {Reduction::sum, Reduction::avg})
        more.emplace_back(so_far).make_partial(*axis, op);
    }
    placements = std::move(more);
  }
  std::ranges::stable_sort(placements, {},
                           [](const Placement& one) { return one.partial_axes().size(); });
  std::vector<RecordedTensor> placings;
  for (const Placement& placement : placements) {
    RecordedTensor placed = held.placed(placement);
    if (placed.is_whole && placed.fits && placed.probe.type.shape == shape)
      placings.push_back(std::move(placed));
  }
  return placings;
}

}  // namespace shardcheck
