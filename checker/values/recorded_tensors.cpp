#include "checker/values/recorded_tensors.hpp"

#include <algorithm>
#include <cmath>

#include "checker/values/huge_elements.hpp"
#include "core/base/error.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

bool all_hold(const Pieces& pieces, const Axes& axes) {
  return std::ranges::all_of(pieces.mesh->group(pieces.first_holder(), axes),
                             [&](int rank) { return bool(pieces.of_rank[rank]); });
}

Probe probe_of(const RecordedPiece& piece, size_t position) {
  Probe probe{piece.id.whole()};
  if (piece.id.is_gradient()) probe.role = Probe::Role::param_gradient;
  if (piece.updated) probe.role = Probe::Role::updated;
  probe.type = {piece.values.dtype(), piece.whole.value_or(piece.values.shape())};
  probe.placement = piece.placement;
  probe.per_microbatch = piece.id.microbatch.has_value();
  probe.order = piece.order.value_or(int64_t(position));
  return probe;
}

void work_out_shape(RecordedTensor& held) {
  const Pieces& pieces = held.pieces;
  Shape& shape = held.probe.type.shape;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Axes axes = axes_of(held.probe.placement.cuts[dim]);
    held.has_shape = held.has_shape && all_hold(pieces, axes);
    if (!held.has_shape) return;
    shape[dim] = 0;
    for (const int rank : pieces.mesh->group(pieces.first_holder(), axes))
      shape[dim] += pieces.of_rank[rank].shape()[dim];
  }
}

void survey_holders(RecordedTensor& held) {
  const Mesh& mesh = *held.pieces.mesh;
  Probe& probe = held.probe;
  Axes spread = probe.placement.cut_axes();
  for (const int axis : probe.placement.partial_axes()) spread.push_back(axis);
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
    probe.stage_axis = axis;
    probe.stages = coordinates[axis];
  }
  held.is_regular = held.is_whole && holders == probe.holder_count(mesh);
}

bool blocks_divide(const Probe& probe, const Mesh& mesh) {
  for (size_t dim = 0; dim < probe.type.shape.size(); ++dim) {
    const Cuts& cuts = probe.placement.cuts[dim];
    if (!std::ranges::all_of(cuts, &Cut::is_plain) &&
        !divides_evenly(probe.type.shape[dim], cuts, mesh))
      return false;
  }
  return true;
}

void survey(RecordedTensor& held) {
  if (!held.first->whole) work_out_shape(held);
  survey_holders(held);
  held.fits = !held.has_shape || (blocks_divide(held.probe, *held.pieces.mesh) &&
                                  held.pieces.fit(held.probe.type.shape, held.probe.placement));
}

}  // namespace

DType coarser(DType a, DType b) { return epsilon(b) > epsilon(a) ? b : a; }

DType RecordedTensor::known_precision() const {
  return coarser(own_precision.value_or(precision), probe.type.dtype);
}

RecordedTensor RecordedTensor::placed(const Placement& placement) const {
  RecordedTensor held{.first = first,
                      .probe = probe,
                      .pieces = pieces,
                      .rounding = rounding,
                      .precision = precision,
                      .own_precision = own_precision};
  held.probe.placement = placement;
  survey(held);
  return held;
}

Tensor RecordedTensor::assembled() const {
  if (!is_whole || !fits) return {};
  if (probe.placement == Placement::replicated(probe.type.ndim()))
    return pieces.of_rank[pieces.first_holder()];
  const DType type = is_floating(probe.type.dtype) ? DType::float64 : probe.type.dtype;
  return pieces.assembled({type, probe.type.shape}, probe.placement);
}

std::optional<Comparison> compare_recorded(const RecordedTensor& held, const Tensor& expected) {
  using Layout = Comparison::Layout;
  if (!held.has_shape) return std::nullopt;
  Comparison comparison{.probe = &held.probe,
                        .microbatch = held.id().microbatch.value_or(0),
                        .pieces = held.pieces,
                        .reference_id = held.id(),
                        .expected = expected,
                        .layout = !held.fits        ? Layout::misfit
                                  : held.is_regular ? Layout::regular
                                                    : Layout::irregular,
                        .stored_rounding = held.rounding};
  const Tensor standard = expected ? expected : held.assembled();
  if (comparison.layout == Layout::regular) comparison.measure();
  if (comparison.layout == Layout::irregular && !comparison.has_wrong_shape()) {
    if (standard) comparison.measure_each_rank(standard);
    if (comparison.errors_by_rank.empty()) return std::nullopt;
  }
  if (standard) {
    const double size = magnitude(standard);
    // With no expected tensor and no regular pieces, the judge has none to look at.
    comparison.distance.magnitude =
        std::isinf(size) && !expected ? ordinary_magnitude(standard) : size;
  }
  comparison.is_inner = held.first->is_optional && !held.probe.is_gradient() &&
                        (!held.first->is_final || held.first->updated);
  return comparison;
}

std::vector<RecordedTensor> recorded_tensors(const Record& record) {
  std::vector<RecordedTensor> all;
  std::map<std::pair<std::pair<int, TensorId>, bool>, size_t> known;
  for (const auto& [rank, own] : record.ranks) {
    for (const RecordedPiece& piece : own.pieces) {
      const auto [entry, is_new] =
          known.try_emplace({RecordedTensor{&piece}.key(), piece.updated}, all.size());
      if (is_new) {
        all.push_back({&piece,
                       probe_of(piece, all.size()),
                       {&record.mesh, std::vector<Tensor>(record.mesh.rank_count())}});
        all.back().own_precision = piece.own_precision;
      }
      RecordedTensor& held = all[entry->second];
      if (piece.whole != held.first->whole || piece.placement != held.first->placement ||
          piece.unknown_axes != held.first->unknown_axes) {
        throw InputError(text("ranks {} and {} give `{}` different shapes or placements in step {}",
                              held.pieces.first_holder(), rank, with_variant(piece.id),
                              piece.step));
      }
      held.pieces.of_rank[rank] = piece.values;
      if (piece.values.ndim() != held.first->values.ndim() && !piece.unknown_axes.empty())
        throw InputError(text("ranks give `{}` different numbers of dims", with_variant(piece.id)));
      held.precision = coarser(held.precision, piece.precision);
      held.own_precision = held.own_precision && piece.own_precision
                               ? std::optional(coarser(*held.own_precision, *piece.own_precision))
                               : std::nullopt;
      held.rounding = std::max(held.rounding, piece.rounding);
    }
  }
  for (RecordedTensor& held : all) {
    if (held.first->unknown_axes.empty()) {
      survey(held);
    } else {
      held.has_shape = held.is_whole = held.is_regular = false;
    }
  }
  std::ranges::stable_sort(all, {}, [](const RecordedTensor& held) {
    return std::pair(held.first->step, held.probe.order);
  });
  return all;
}

}  // namespace shardcheck
