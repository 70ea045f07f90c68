#include "checker/commands/tensor_comparison.hpp"

#include <algorithm>
#include <cmath>

#include "checker/diagnosis/pieces_diagnosis.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {

TensorTrial::TensorTrial(const RecordedTensor& held, Tensor expected)
    : held(&held), comparison_{&held.probe, held.first->microbatch.value_or(0), held.pieces} {
  const Placement& placement = held.probe.placement;
  const Mesh& mesh = *held.pieces.mesh;
  if (!held.has_shape) return;
  const Tensor standard = expected ? expected : held.assembled();
  comparison_.expected = std::move(expected);
  comparison_.replica_gaps.resize(mesh.axis_count());
  if (standard) comparison_.distance.magnitude = shardcheck::magnitude(standard);
  if (!held.fits || !standard) return;
  if (comparison_.has_wrong_shape()) {
    errors_by_rank_[held.pieces.first_holder()] = HUGE_VAL;
  } else if (held.is_regular) {
    for (const int axis : mesh.long_axes()) {
      if (placement.is_replicated_on(axis))
        comparison_.replica_gaps[axis] = held.pieces.replica_gap(axis, placement);
    }
    if (comparison_.expected)
      comparison_.distance.error = held.pieces.distance_from(standard, placement).error;
  } else {
    comparison_.whole_expected = standard;
    measure_each_rank();
  }
}

void TensorTrial::measure_each_rank() {
  const Pieces& pieces = held->pieces;
  const Placement& placement = held->probe.placement;
  const Tensor& whole = comparison_.whole_expected;
  const auto holds_piece = [&](int rank) { return bool(pieces.of_rank[rank]); };
  for (int rank = 0; rank < pieces.mesh->rank_count(); ++rank) {
    if (!holds_piece(rank) ||
        !std::ranges::all_of(pieces.mesh->group(rank, placement.partial_axes()), holds_piece))
      continue;
    const Tensor part =
        take_region(whole, piece_region(whole.shape(), placement, *pieces.mesh, rank));
    const double error =
        distance(pieces.reduced(rank, placement), part, 1 / double(placement.divisor)).error;
    errors_by_rank_[rank] = error;
    comparison_.distance.error = worse(comparison_.distance.error, error);
  }
}

double TensorTrial::error() const {
  if (!held->fits || comparison_.has_wrong_shape()) return HUGE_VAL;
  return worse(comparison_.distance.error, comparison_.largest_gap());
}

bool TensorTrial::holds() const {
  return std::isfinite(error()) && std::isfinite(magnitude()) && error() <= bound;
}

Finding TensorTrial::describe_irregular(const Probe& probe) const {
  Finding finding{FindingKind::value, "", probe.location, probe.name, held->first->step};
  const Mesh& mesh = *held->pieces.mesh;
  if (!held->fits) {
    finding.message = text("the pieces of {} do not make a tensor of shape {} placed {}",
                           probe.name, probe.type.shape, describe(probe.placement, mesh));
    for (int rank = 0; rank < mesh.rank_count(); ++rank) {
      const Tensor& piece = held->pieces.of_rank[rank];
      if (!piece || piece.shape() == piece_shape(probe.type.shape, probe.placement, mesh, rank))
        continue;
      if (finding.ranks.empty())
        finding.message += text("\nRank {} holds a piece of shape {}.", rank, piece.shape());
      finding.ranks.push_back(rank);
    }
    return finding;
  }
  for (const auto& [rank, error] : errors_by_rank_) {
    if (!std::isfinite(error) || error > bound) finding.ranks.push_back(rank);
  }
  if (!std::isfinite(error()) || !std::isfinite(magnitude())) {
    finding.message = text("{} is not finite", probe.name);
    finding.is_finite = false;
    return finding;
  }
  if (!comparison_.expected) finding.kind = FindingKind::replica;
  finding.message = text("{} differs from {} by {:.3g} on {}, where rounding explains {:.3g}",
                         probe.name, comparison_.expected ? "the reference" : "its first copy",
                         error(), rank_ranges(finding.ranks), bound);
  return finding;
}

Finding TensorTrial::diagnosis(Probe probe) const {
  if (!probe.location) probe.location = locate(held->first->source);
  if (!held->fits || (!held->is_regular && !comparison_.has_wrong_shape()))
    return describe_irregular(probe);
  Fault fault{comparison_, bound};
  fault.comparison.probe = &probe;
  return diagnose_pieces(fault, held->first->step);
}

void TrialLog::add(const TensorTrial& trial, const Probe* in_spec, const std::string& whose) {
  constexpr size_t most_diagnosed = 20;
  const RecordedTensor& held = *trial.held;
  if (trial.expected()) ++compared_;
  if (trial.expected() && held.first->variant.empty()) {
    const auto [entry, is_new] = summaries_.try_emplace(held.probe.name, result_.tensors.size());
    if (is_new) result_.tensors.push_back({held.probe.name, held.probe.type, held.probe.placement});
    TensorSummary& summary = result_.tensors[entry->second];
    if (!summary.error ||
        Margin{trial.error(), trial.bound}.is_closer_to_failing({*summary.error, summary.bound})) {
      summary.error = trial.error();
      summary.bound = trial.bound;
    }
  }
  if (trial.holds() || !faulty_.insert(held.probe.name).second) return;
  // A record does not say what is computed from what, but gradients of one step seldom are.
  std::vector<Finding>& findings = result_.findings;
  const bool stands_alone = findings.empty() || lists_all_ ||
                            (held.probe.is_gradient() && findings[0].tensor.starts_with("grad(") &&
                             findings[0].step == held.first->step);
  if (!stands_alone || findings.size() >= most_diagnosed) {
    ++findings[0].consequences;
    return;
  }
  Probe probe = held.probe;
  if (in_spec) {
    probe.role = in_spec->role;
    probe.block = in_spec->block;
    probe.alias = in_spec->alias;
    if (held.first->source.file.empty()) probe.location = in_spec->location;
  }
  Finding finding = trial.diagnosis(std::move(probe));
  if (!in_spec && !held.first->variant.empty())
    finding.message += text("\nThis is {}.", held.first->key());
  if (!whose.empty()) finding.message = text("in {}, {}", whose, finding.message);
  findings.push_back(std::move(finding));
}

}  // namespace shardcheck
