#include "checker/diagnosis/record_findings.hpp"

#include <cmath>

#include "checker/diagnosis/pieces_diagnosis.hpp"

namespace shardcheck {
namespace {

void describe_misfit(const Comparison& comparison, Finding& finding) {
  const Probe& probe = *comparison.probe;
  const Mesh& mesh = *comparison.pieces.mesh;
  finding.headline = text("the pieces of {} do not make a tensor of shape {} placed {}",
                          probe.tensor, probe.type.shape, describe(probe.placement, mesh));
  for (int rank = 0; rank < mesh.rank_count(); ++rank) {
    const Tensor& piece = comparison.pieces.of_rank[rank];
    if (!piece || piece.shape() == piece_shape(probe.type.shape, probe.placement, mesh, rank))
      continue;
    if (finding.ranks.empty())
      finding.details.push_back(text("Rank {} holds a piece of shape {}.", rank, piece.shape()));
    finding.ranks.push_back(rank);
  }
}

void describe_each_rank(const Ruling& fault, Finding& finding) {
  const Comparison& comparison = fault.comparison;
  for (const auto& [rank, error] : comparison.errors_by_rank) {
    if (!std::isfinite(error) || error > fault.bound()) finding.ranks.push_back(rank);
  }
  if (!comparison.is_finite()) {
    finding.headline = text("{} is not finite", finding.tensor);
    finding.is_finite = false;
    return;
  }
  if (!comparison.expected) finding.kind = FindingKind::replica;
  finding.headline = text("{} differs from {} by {:.3g} on {}, where rounding explains {:.3g}",
                          finding.tensor, comparison.expected ? "the reference" : "its first copy",
                          comparison.error(), rank_ranges(finding.ranks), fault.bound());
}

Finding diagnose_recorded(const RecordedTensor& held, Ruling fault, const Probe* in_spec) {
  Probe probe = held.probe;
  if (in_spec) {
    probe.role = in_spec->role;
    probe.block = in_spec->block;
    probe.alias = in_spec->alias;
    if (held.first->source.file.empty()) probe.location = in_spec->location;
  }
  if (!probe.location) probe.location = locate(held.first->source);
  Comparison& comparison = fault.comparison;
  comparison.probe = &probe;
  fault.tolerance = nullptr;  // Reports on records word every bound alike.
  Finding finding{.location = probe.location, .tensor = probe.tensor, .step = held.first->step};
  if (comparison.layout == Comparison::Layout::misfit) {
    describe_misfit(comparison, finding);
  } else if (comparison.layout == Comparison::Layout::irregular && !comparison.has_wrong_shape()) {
    describe_each_rank(fault, finding);
  } else {
    finding = diagnose_pieces(fault, held.first->step);
  }
  return finding;
}

}  // namespace

void RecordFindings::add(const RecordedTensor& held, const Ruling& ruling, const Probe* in_spec,
                         const std::string& whose) {
  constexpr size_t most_diagnosed = 20;
  const Probe& probe = held.probe;
  if (ruling.comparison.expected) ++compared_;
  if (ruling.comparison.expected && held.id().variant.empty()) {
    if (!result_.values.find(probe.tensor))
      result_.plan.tensors.push_back({probe.tensor, probe.type, probe.placement});
    result_.values.note(probe.tensor, ruling.margin());
  }
  if (!ruling.is_fault() || !faulty_.insert(probe.tensor).second) return;

  // A record does not say what is computed from what, but gradients of one step seldom are.
  std::vector<Finding>& findings = result_.verdict.findings;
  const bool stands_alone = findings.empty() || lists_all_ ||
                            (probe.is_gradient() && findings[0].tensor.is_gradient() &&
                             findings[0].step == held.first->step);
  if (!stands_alone || findings.size() >= most_diagnosed) {
    ++findings[0].consequences;
    return;
  }
  Finding& finding = findings.emplace_back(diagnose_recorded(held, ruling, in_spec));
  if (!in_spec && !held.id().variant.empty())
    finding.details.push_back(text("This is {}.", with_variant(held.id())));
  if (!whose.empty()) finding.headline = text("in {}, {}", whose, finding.headline);
}

}  // namespace shardcheck
