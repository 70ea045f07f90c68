#include "checker/plan/unjoined_steps.hpp"

#include <algorithm>
#include <set>

namespace shardcheck {
namespace {

struct UnjoinedSteps {
  std::vector<std::string> in_loss;
  std::vector<std::string> beside_loss;
};

UnjoinedSteps unjoined_steps(const std::string& loss, const Compiled& compiled) {
  const std::vector<Probe>& probes = compiled.mesh.probes;
  std::vector<int> totals;
  for (size_t i = 0; i < probes.size(); ++i) {
    if (probes[i].tensor == TensorId{loss} && !probes[i].per_microbatch) totals.push_back(int(i));
  }
  const std::vector<bool> is_in_loss = compiled.dependence.upstream_of(totals);
  UnjoinedSteps steps;
  // A step has a probe in each kind of microbatch, and the loss may use it in only some.
  std::set<std::pair<std::string, bool>> seen;
  for (size_t i = 0; i < probes.size(); ++i) {
    const Probe& probe = probes[i];
    const std::string& name = probe.tensor.name;
    if (probe.role == Probe::Role::step && probe.per_microbatch &&
        probe.part == Probe::Part::unknown && name != loss &&
        seen.emplace(name, is_in_loss[i]).second)
      (is_in_loss[i] ? steps.in_loss : steps.beside_loss).push_back(name);
  }
  return steps;
}

Spec with_microbatches_in_reference(Spec spec) {
  spec.train.value().reference_has_microbatches = true;
  // The other expectations have been checked, and some are about the whole batch.
  Expectations bounds;
  bounds.plain_tolerance = spec.expect.plain_tolerance;
  bounds.tolerances = spec.expect.tolerances;
  spec.expect = std::move(bounds);
  return spec;
}

}  // namespace

void check_unjoined_steps(const Spec& spec, const Compiled& compiled,
                          const std::function<Result(const Spec&)>& check, Result& result) {
  if (!spec.train || spec.train->microbatches == 1) return;
  const UnjoinedSteps steps = unjoined_steps(spec.train->loss.name, compiled);
  if (steps.beside_loss.empty()) {
    if (!steps.in_loss.empty())
      result.verdict.notes.push_back(
          "compared only through the loss, as the microbatches cannot be joined: " +
          some_of(steps.in_loss));
    return;
  }
  Result again = check(with_microbatches_in_reference(spec));
  for (const auto& [tensor, margin] : again.values.margins)
    result.values.margins.try_emplace(tensor, margin);
  result.seconds.reference += again.seconds.reference;
  result.seconds.mesh += again.seconds.mesh;
  result.seconds.compare += again.seconds.compare;
  if (again.verdict.status == Status::pass) return;
  // The loss has proved right on the whole batch. If it differs now, or a step that it uses does,
  // then a block's `reference` may be meant only for the whole batch.
  std::vector<Finding>& findings = again.verdict.findings;
  const std::string obstacle =
      findings.empty() ? again.verdict.error.value().what() : findings[0].headline;
  std::erase_if(findings, [&](const Finding& finding) {
    return std::ranges::count(steps.beside_loss, finding.tensor.name) == 0;
  });
  if (findings.empty()) {
    throw Unavailable(text(
        "not compared: {}. The microbatches cannot be joined, the loss does not use {}, and with "
        "`reference: microbatches`, {}",
        some_of(steps.beside_loss), steps.beside_loss.size() == 1 ? "it" : "them", obstacle));
  }
  result.verdict.findings = std::move(findings);
}

}  // namespace shardcheck
