#include "checker/diagnosis/misfits.hpp"

namespace shardcheck {

Finding finding_of(const ShapeMisfit& misfit, const Mesh& mesh) {
  const Probe& probe = misfit.probe;
  return {
      .kind = FindingKind::value,
      .headline = text("{} has pieces whose shapes do not fit its claim", probe.tensor),
      .location = probe.location,
      .tensor = probe.tensor,
      .step = 0,
      .ranks = misfit.ranks,
      .details = {text("Rank {} has {}. Claimed {}, its piece of {} would be {}.", misfit.ranks[0],
                       misfit.found, describe(misfit.claim, mesh), misfit.whole, misfit.expected)},
      .fix =
          "Make the code give each rank that piece: it may lack a gather or a split, or cut "
          "another dim."};
}

Finding finding_of(const ForbiddenCall& call, const Mesh& mesh) {
  const TensorId tensor = call.origin.tensor();
  const std::string& axis = mesh.name(call.axis);
  return {.kind = FindingKind::sequence,
          .headline = text("{} needs a call that the code does not make: {} over {}", tensor,
                           call.kind, axis),
          .location = call.origin.location,
          .tensor = tensor,
          .step = 0,
          .axis = axis,
          .fix = text("`runtime.manual` says that all traffic on {0} is hand-written: add the {1} "
                      "over {0} to the block that gives {2}.",
                      axis, call.kind,
                      call.origin.phase == Phase::backward ? "this gradient" : "it its operand")};
}

}  // namespace shardcheck
