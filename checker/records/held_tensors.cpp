#include "checker/records/held_tensors.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace shardcheck {
namespace {

bool all_hold(const Pieces& pieces, const Axes& axes) {
  return std::ranges::all_of(pieces.mesh->group(pieces.first_holder(), axes),
                             [&](int rank) { return bool(pieces.of_rank[rank]); });
}

Watch watch_of(const RecordedPiece& piece, size_t position) {
  Watch watch{piece.name};
  if (piece.name.starts_with("grad(")) watch.role = Watch::Role::param_gradient;
  if (piece.updated) watch.role = Watch::Role::updated;
  watch.type = {piece.values.dtype(), piece.whole.value_or(piece.values.shape())};
  watch.placement = piece.placement;
  watch.per_microbatch = piece.microbatch.has_value();
  watch.order = piece.order.value_or(int64_t(position));
  return watch;
}

void work_out_shape(HeldTensor& held) {
  const Pieces& pieces = held.pieces;
  Shape& shape = held.watch.type.shape;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Axes axes = axes_of(held.watch.placement.cuts[dim]);
    held.has_shape = held.has_shape && all_hold(pieces, axes);
    if (!held.has_shape) return;
    shape[dim] = 0;
    for (const int rank : pieces.mesh->group(pieces.first_holder(), axes))
      shape[dim] += pieces.of_rank[rank].shape()[dim];
  }
}

void survey_holders(HeldTensor& held) {
  const Mesh& mesh = *held.pieces.mesh;
  Watch& watch = held.watch;
  Axes spread = watch.placement.cut_axes();
  for (const int axis : watch.placement.partial_axes()) spread.push_back(axis);
  held.is_whole = all_hold(held.pieces, spread);
  std::vector<std::vector<int>> coordinates(mesh.axis_count());
  int holders = 0;
  for (int rank = 0; rank < mesh.rank_count(); ++rank) {
    if (!held.pieces.of_rank[rank]) continue;
    ++holders;
    for (const int axis : mesh.long_axes())
      insert_sorted(coordinates[axis], mesh.coordinate(rank, axis));
  }
  for (const int axis : mesh.long_axes()) {
    if (int(coordinates[axis].size()) == mesh.size(axis)) continue;
    watch.stage_axis = axis;
    watch.stages = coordinates[axis];
  }
  held.is_regular = held.is_whole && holders == watch.holder_count(mesh);
}

bool blocks_divide(const Watch& watch, const Mesh& mesh) {
  for (size_t dim = 0; dim < watch.type.shape.size(); ++dim) {
    const Cuts& cuts = watch.placement.cuts[dim];
    if (!std::ranges::all_of(cuts, &Cut::is_plain) &&
        !divides_evenly(watch.type.shape[dim], cuts, mesh))
      return false;
  }
  return true;
}

void survey(HeldTensor& held) {
  if (!held.first->whole) work_out_shape(held);
  survey_holders(held);
  held.fits = !held.has_shape || (blocks_divide(held.watch, *held.pieces.mesh) &&
                                  held.pieces.fit(held.watch.type.shape, held.watch.placement));
}

}  // namespace

HeldTensor HeldTensor::placed(const Placement& placement) const {
  HeldTensor held{first, watch, pieces, rounding, precision};
  held.watch.placement = placement;
  survey(held);
  return held;
}

TensorId HeldTensor::id() const {
  return {first->step + (first->updated ? 1 : 0), first->key(), first->microbatch.value_or(-1)};
}

Tensor HeldTensor::assembled() const {
  if (!is_whole || !fits) return {};
  if (watch.placement == Placement::replicated(watch.type.ndim()))
    return pieces.of_rank[pieces.first_holder()];
  const DType type = is_floating(watch.type.dtype) ? DType::float64 : watch.type.dtype;
  return pieces.assembled({type, watch.type.shape}, watch.placement);
}

std::vector<HeldTensor> held_tensors(const Record& record) {
  std::vector<HeldTensor> all;
  std::map<std::pair<TensorId, bool>, size_t> known;
  for (const auto& [rank, own] : record.ranks) {
    for (const RecordedPiece& piece : own.pieces) {
      const auto [entry, is_new] =
          known.try_emplace({HeldTensor{&piece}.id(), piece.updated}, all.size());
      if (is_new) {
        all.push_back({&piece,
                       watch_of(piece, all.size()),
                       {&record.mesh, std::vector<Tensor>(record.mesh.rank_count())}});
      }
      HeldTensor& held = all[entry->second];
      if (piece.whole != held.first->whole || piece.placement != held.first->placement ||
          piece.unknown_axes != held.first->unknown_axes) {
        throw InputError(text("ranks {} and {} give `{}` different shapes or placements in step {}",
                              held.pieces.first_holder(), rank, piece.key(), piece.step));
      }
      held.pieces.of_rank[rank] = piece.values;
      if (piece.values.ndim() != held.first->values.ndim() && !piece.unknown_axes.empty())
        throw InputError(text("ranks give `{}` different numbers of dims", piece.key()));
      if (epsilon(piece.precision) > epsilon(held.precision)) held.precision = piece.precision;
      held.rounding = std::max(held.rounding, piece.rounding);
    }
  }
  for (HeldTensor& held : all) {
    if (held.first->unknown_axes.empty()) {
      survey(held);
    } else {
      held.has_shape = held.is_whole = held.is_regular = false;
    }
  }
  std::ranges::stable_sort(all, {}, [](const HeldTensor& held) {
    return std::pair(held.first->step, held.watch.order);
  });
  return all;
}

}  // namespace shardcheck
