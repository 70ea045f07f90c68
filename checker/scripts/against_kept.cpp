#include "checker/scripts/against_kept.hpp"

#include <algorithm>

#include "checker/diagnosis/heat_map.hpp"
#include "checker/diagnosis/ratio.hpp"
#include "checker/scripts/outputs.hpp"
#include "checker/values/distance.hpp"
#include "core/base/text.hpp"

namespace shardcheck::scripts {
namespace {

constexpr const char* cause = "differs-from-kept";

// The replay applies the kept rates, so only the two meshes can show that a schedule has changed.
std::optional<Finding> find_other_rate(const ScriptRun& kept, const ScriptRun& today) {
  std::map<int, std::set<double>> rates;
  for (const Piece& piece : kept.pieces) {
    if (piece.rate) rates[piece.step].insert(*piece.rate);
  }
  for (const Piece& piece : today.pieces) {
    const auto known = rates.find(piece.step);
    if (!piece.rate || known == rates.end()) continue;
    const double rate = *piece.rate;
    if (std::ranges::any_of(known->second, [&](double one) { return are_close(rate, one); }))
      continue;
    Finding finding{.headline = text("the learning rate of {} is {:g}, and the kept run's is {:g}",
                                     piece.name, rate, *known->second.rbegin()),
                    .step = piece.step,
                    .cause = cause};
    const auto updates = today.clues_of("update", piece.step);
    point_at(finding, updates.empty() ? piece.source : updates[0]->source);
    return finding;
  }
  return std::nullopt;
}

Finding explain(const Difference& difference, const Agreement& agreement, const ScriptRun& replay) {
  const Moment& moment = difference.moment;
  Finding finding{
      .headline = text("{} is not the kept run's", moment.subject(difference.kind)),
      .tensor = moment.id(),
      .step = moment.step,
      .factor = moment.role == Role::gradient ? factor_between(difference.expected, difference.got)
                                              : std::nullopt,
      .details = {text("From the same weights and samples, it is off by up to {:.3g} where the "
                       "largest is {:.3g}.",
                       difference.margin.error, magnitude(difference.got))},
      .consequences = difference.later,
      .evidence = std::make_shared<Evidence>(
          Evidence{heat_map(difference.expected, difference.got, difference.margin.bound)}),
      .cause = cause};
  if (finding.factor)
    finding.details.push_back(text("It is {} times the kept one.", as_ratio(*finding.factor)));
  const auto& output = agreement.inner_output ? agreement.inner_output : agreement.model_output;
  if (output && output->output->step <= moment.step) {
    finding.details.push_back(
        text("The forward pass differs already, first in {}.", output->output->name));
  }
  const auto loss = std::ranges::find(replay.losses, moment.step, &Loss::step);
  const auto updates = replay.clues_of("update", moment.step);
  if (loss != replay.losses.end()) point_at(finding, loss->source);
  if (moment.role != Role::gradient && !updates.empty()) point_at(finding, updates[0]->source);
  return finding;
}

RunOutcome replay_of(const ScriptRun& kept, const ScriptRun& today, const Run& run,
                     bool sums_losses) {
  RunRequest request{
      .kind = "reference", .is_of_kept = true, .steps = std::min(kept.steps, today.steps)};
  RunOutcome replay = run(request);
  if (!replay.run || !sums_losses) return replay;
  // Ranks that sum their losses and are averaged have a share of one device's gradient.
  request.loss_scale = 1.0 / stream_count(*replay.run, 0);
  return run(request);
}

}  // namespace

void hold_against_kept(const ScriptRun& kept, const ScriptRun& today, const Run& run,
                       ValueVerdict& verdict) {
  const bool sums_losses = std::ranges::count(verdict.warnings, "summed-loss", &Finding::cause) > 0;
  const RunOutcome outcome = replay_of(kept, today, run, sums_losses);
  if (!outcome.run || outcome.run->steps == 0) {
    verdict.doubts.push_back("the kept run cannot be replayed: " +
                             (outcome.run ? "no step is taken" : outcome.failure));
    return;
  }
  const ScriptRun& replay = *outcome.run;
  Agreement agreement = hold_against_reference(kept, replay);
  const auto doubts = replay.clues_of("doubt");
  if (!agreement.holds() && !doubts.empty()) {
    verdict.doubts.push_back("the kept run cannot be replayed, as " + doubts[0]->word);
  } else if (!agreement.differences.empty()) {
    verdict.findings.push_back(explain(agreement.differences[0], agreement, replay));
  } else if (agreement.model_output) {
    Finding& finding = verdict.findings.emplace_back(explain_output(agreement));
    finding.headline = text("{} is not the kept run's", finding.tensor.name);
    finding.cause = cause;
  } else if (std::optional<Finding> finding = find_other_rate(kept, today)) {
    verdict.findings.push_back(std::move(*finding));
  } else if (!agreement.uncompared_gradients.empty() || !agreement.counts.contains("gradient")) {
    verdict.doubts.emplace_back("the kept run trains other params");
  } else {
    verdict.notes.push_back(text("compared: {} in {}, with the kept run",
                                 counted(agreement.counts["gradient"], "gradient"),
                                 counted(replay.steps, "step")));
  }
}

}  // namespace shardcheck::scripts
