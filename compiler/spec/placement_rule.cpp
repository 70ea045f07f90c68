#include "compiler/spec/placement_rule.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// Sizes of 1 are kept here, so that a conflict does not come and go with the mesh's sizes.
Placement resolve(const PlacementRule& rule, const std::string& name, int ndim) {
  if (rule.ndim && *rule.ndim != ndim) {
    throw InputError(rule.location, text("this placement lists {}, but `{}` has {}",
                                         counted(*rule.ndim, "dim"), name, ndim));
  }
  Placement placement = Placement::replicated(ndim);
  for (const PlacementRule::Entry& entry : rule.entries) {
    if (entry.partial) placement.make_partial(entry.axis, *entry.partial);
    if (entry.is_grouped && ndim > 0)
      placement.cuts[0].push_back({.axis = entry.axis, .by_expert = true});
    if (!entry.dim) continue;
    if (*entry.dim < -ndim || *entry.dim >= ndim) {
      throw InputError(entry.location, text("cannot shard dim {} of `{}`, which has {}", *entry.dim,
                                            name, counted(ndim, "dim")));
    }
    placement.cuts[(*entry.dim + ndim) % ndim].push_back(entry.cut);
  }
  return placement;
}

}  // namespace

std::optional<PlacementRequest> request_for(const std::vector<PlacementRule>& rules,
                                            const std::vector<std::string>& names, int ndim,
                                            const Mesh& mesh) {
  std::optional<PlacementRequest> request;
  for (const PlacementRule& rule : rules) {
    if (std::ranges::none_of(names,
                             [&](const std::string& name) { return matches(rule.pattern, name); }))
      continue;
    const Placement own = resolve(rule, names[0], ndim);
    if (!request) request = {.placement = Placement::replicated(ndim), .location = rule.location};
    const auto conflict = [&](int axis) {
      return InputError(rule.location,
                        text("the placements of `{}` conflict on axis {}: see also {}", names[0],
                             mesh.name(axis), request->location));
    };
    for (int axis = 0; axis < mesh.axis_count(); ++axis) {
      const auto is_for_axis = [&](const PlacementRule::Entry& entry) {
        return entry.axis == axis;
      };
      if (!rule.ndim && std::ranges::none_of(rule.entries, is_for_axis)) continue;
      if (!contains(request->axes, axis)) {
        insert_sorted(request->axes, axis);
        request->placement.adopt(axis, own);
      } else if (describe_axis(own, axis) != describe_axis(request->placement, axis)) {
        throw conflict(axis);
      }
    }
    if (!rule.ndim) continue;
    if (request->ordered && request->placement.cuts != own.cuts)
      throw conflict(own.cut_axes().front());
    request->placement.cuts = own.cuts;
    request->ordered = true;
  }
  if (!request) return request;
  for (Cuts& cuts : request->placement.cuts) {
    if (!request->ordered) std::ranges::sort(cuts);
  }
  for (int axis = 0; axis < mesh.axis_count(); ++axis) {
    const std::optional<Cut> cut = request->placement.cut_by(axis);
    if (mesh.size(axis) > 1 && !(cut && cut->by_expert)) continue;
    if (mesh.size(axis) > 1) request->grouped.push_back(axis);
    request->placement.replicate(axis);
    std::erase(request->axes, axis);
  }
  return request;
}

}  // namespace shardcheck
