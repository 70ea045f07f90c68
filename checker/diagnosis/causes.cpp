#include "checker/diagnosis/causes.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "checker/diagnosis/inner_steps.hpp"
#include "checker/diagnosis/misfits.hpp"
#include "checker/diagnosis/pieces_diagnosis.hpp"
#include "checker/values/not_finite.hpp"

namespace shardcheck {
namespace {

struct Cause {
  int64_t order;
  Finding finding;
  std::vector<bool> downstream = {};
  std::set<TensorId> consequences = {};
};

// These run the spec again, so they are for the first finding only.
void look_closer(const ValueCheck& check, const Ruling& fault, int step, Finding& finding) {
  const Comparison& comparison = fault.comparison;
  const bool reference_is_finite =
      !comparison.expected || std::isfinite(comparison.distance.magnitude);
  if (!std::isfinite(comparison.distance.error) || !std::isfinite(comparison.distance.magnitude)) {
    const MeshProgram& program =
        reference_is_finite ? check.compiled.mesh : check.compiled.reference;
    if (const auto alert = first_non_finite(check.compiled, program, step, check.simulator);
        alert && alert->location) {
      finding.details.push_back(text("It begins in `{}` or its gradient: {}.{}",
                                     alert->location.source().substr(0, 80), alert->what(),
                                     shown(alert->location)));
      finding.fix = alert->hint;
    }
    return;
  }
  const Probe& probe = *comparison.probe;
  if (probe.block.empty() || probe.role == Probe::Role::share || step > 0 ||
      fault.is_by_tolerance())
    return;
  if (const std::optional<Definition> stray =
          first_stray_step(check.spec, probe, check.simulator)) {
    finding.details.push_back(text(
        "The first step whose pieces do not make up one device's tensor, under any placement, is "
        "`{}`:{}",
        stray->name, shown(stray->location)));
    if (finding.fix.empty()) finding.fix = advice_for(*stray);
  }
}

// For a block's fault that fits no pattern.
std::string general_advice(const Probe& probe) {
  if (probe.role == Probe::Role::share) {
    return text(
        "The value of `{}` is right, so the fault is on the way back to {}. Each rank's part of a "
        "gradient must be summed "
        "before it is sliced, and only slices of one tensor may be gathered: check the order of "
        "the calls, each backward=, "
        "and any `backward` steps.",
        probe.block, probe.alias);
  }
  return text(
      "In `{}`, look for a mean, count, position, mask or gather that treats this rank's piece as "
      "the whole tensor, or the "
      "whole as a piece.",
      probe.block);
}

}  // namespace

std::vector<Finding> find_causes(const ValueCheck& check, const ValueOutcome& outcome) {
  constexpr size_t most_diagnosed = 20;
  const Compiled& compiled = check.compiled;
  const std::vector<Probe>& probes = compiled.mesh.probes;
  const auto downstream_of = [&](const TensorId& id) {
    std::vector<int> sources;
    for (size_t i = 0; i < probes.size(); ++i) {
      if (probes[i].id() == id) sources.push_back(int(i));
    }
    return compiled.dependence.downstream_of(sources);
  };
  std::vector<Cause> causes;
  for (const ShapeMisfit& misfit : compiled.misfits) {
    causes.push_back({misfit.probe.order, finding_of(misfit, check.spec.mesh),
                      downstream_of(misfit.probe.id())});
  }
  for (const Ruling& fault : outcome.faults) {
    const Probe& probe = *fault.comparison.probe;
    const auto on_mesh =
        std::ranges::find_if(probes, [&](const Probe& one) { return &one == &probe; });
    // What only the reference has, or is past counting, is put down to the first cause.
    const auto earlier = std::ranges::find_if(causes, [&](const Cause& cause) {
      return cause.order <= probe.order &&
             (on_mesh == probes.end() || causes.size() >= most_diagnosed ||
              cause.downstream[on_mesh - probes.begin()]);
    });
    if (earlier != causes.end()) {
      if (probe.tensor != earlier->finding.tensor) earlier->consequences.insert(probe.tensor);
      continue;
    }
    Finding finding = diagnose_pieces(fault, outcome.step);
    if (causes.empty()) look_closer(check, fault, outcome.step, finding);
    if (finding.fix.empty() && !probe.block.empty() && !fault.is_by_tolerance())
      finding.fix = general_advice(probe);
    causes.push_back({probe.order, std::move(finding), downstream_of(probe.id())});
  }
  for (const auto& [order, finding] : outcome.unmet_values) causes.push_back({order, finding});
  std::ranges::stable_sort(causes, {}, &Cause::order);
  std::vector<Finding> findings;
  for (Cause& cause : causes) {
    cause.finding.consequences = int64_t(cause.consequences.size());
    findings.push_back(std::move(cause.finding));
  }
  return findings;
}

}  // namespace shardcheck
