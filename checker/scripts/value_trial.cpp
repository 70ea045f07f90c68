#include "checker/scripts/value_trial.hpp"

#include <algorithm>

#include "checker/scripts/habits.hpp"
#include "checker/scripts/outputs.hpp"
#include "checker/scripts/own_loss.hpp"
#include "core/base/text.hpp"

namespace shardcheck::scripts {
namespace {

const Difference* gradient_difference(const Agreement& agreement) {
  const auto found = std::ranges::find(agreement.differences, Role::gradient,
                                       [](const Difference& one) { return one.moment.role; });
  return found == agreement.differences.end() ? nullptr : &*found;
}

std::string some_of(const std::set<std::string>& names) {
  constexpr size_t most = 3;
  std::vector<std::string> shown(names.begin(), names.end());
  shown.resize(std::min(most, shown.size()));
  return join(shown, ", ") + (names.size() > most ? text(" and {} more", names.size() - most) : "");
}

Layout layout_by_name(const ScriptRun& mesh, const ScriptRun& reference) {
  Layout layout;
  for (const auto& [key, slot] : mesh.slots) {
    const auto whole = reference.slots.find({0, slot.name});
    if (whole != reference.slots.end() && whole->second.shape == slot.shape)
      layout[key] = {slot.name};
  }
  return layout;
}

std::optional<double> first_loss(const ScriptRun& run, int step) {
  const auto loss = std::ranges::find(run.losses, step, &Loss::step);
  return loss == run.losses.end() ? std::nullopt : std::optional(loss->value);
}

}  // namespace

ValueVerdict ValueTrial::judge() {
  verdict_.warnings = find_usual_choices(written_);
  RunOutcome widened = run_({.kind = "widened"});
  if (!widened.run || widened.run->steps == 0) {
    if (const std::optional<Drift> drift = first_drift(written_, {}, DType::float32))
      verdict_.findings.push_back(explain_drift(*drift, {written_, written_}, false));
    verdict_.doubts.push_back(
        "gradients are not checked, as the script does not train in float64 without dropout: " +
        (widened.run ? "it takes no step" : widened.failure));
    return std::move(verdict_);
  }
  widened_ = std::move(*widened.run);
  std::optional<Agreement> shared = share_a_reference();
  std::optional<std::string> why_none = shared ? std::nullopt : make_reference();
  if (reference_) layout_ = reference_->layout;
  check_replicas();
  const bool has_drifted = !verdict_.findings.empty();
  if (shared) {
    report_coverage(std::move(*shared), true);
  } else if (reference_) {
    why_none = check_against_reference(!has_drifted);
  }
  is_fair_ = !why_none;
  if (why_none) {
    verdict_.notes.push_back("there is no reference, as " + *why_none);
    if (!has_drifted) check_against_own_loss();
  }
  std::optional<Finding> data = find_same_data(widened_, layout_);
  if (!data && !verdict_.findings.empty()) data = find_different_data(widened_);
  if (data) verdict_.findings.insert(verdict_.findings.begin(), std::move(*data));
  return std::move(verdict_);
}

std::optional<Agreement> ValueTrial::share_a_reference() {
  for (const ScriptRun& proven : proven_) {
    if (proven.steps != widened_.steps ||
        !has_the_references_loss({written_, widened_, &proven}, 0))
      continue;
    ScriptRun reference = proven;
    reference.layout = layout_by_name(widened_, proven);
    Agreement agreement = hold_against_reference(widened_, reference);
    if (reference.layout.size() < widened_.slots.size() || !agreement.holds() ||
        !agreement.uncompared_gradients.empty())
      continue;
    reference_ = std::move(reference);
    return agreement;
  }
  return std::nullopt;
}

std::optional<std::string> ValueTrial::make_reference() {
  RunOutcome reference = run_({.kind = "reference", .steps = widened_.steps});
  if (!reference.run) return "on one rank the script stops with: " + reference.failure;
  if (reference.run->steps == 0) return "on one rank the script takes no step";
  reference_ = std::move(reference.run);
  return std::nullopt;
}

void ValueTrial::check_replicas() {
  const std::optional<Drift> written = first_drift(written_, layout_, DType::float32);
  const std::optional<Drift> widened = first_drift(widened_, layout_, DType::float64);
  if (widened && (!written || widened->moment.step <= written->moment.step)) {
    verdict_.findings.push_back(explain_drift(*widened, runs(), false));
  } else if (written) {
    verdict_.findings.push_back(explain_drift(*written, runs(), true));
  }
}

std::optional<std::string> ValueTrial::check_against_reference(bool explains) {
  Agreement agreement = hold_against_reference(widened_, reference_.value());
  // Replicas that have drifted apart cannot both be the reference, so that needs no saying.
  if (agreement.holds() || !explains) {
    if (agreement.holds()) proven_.push_back(*reference_);
    report_coverage(std::move(agreement));
    return std::nullopt;
  }
  const Difference* gradient = gradient_difference(agreement);
  int step = agreement.model_output ? agreement.model_output->output->step : widened_.steps;
  for (const Difference& one : agreement.differences) step = std::min(step, one.moment.step);
  const int streams = stream_count(*reference_, step);
  const bool is_restored =
      !agreement.differences.empty() && agreement.differences[0].moment.role == Role::initial;
  const AloneTrial alone = streams > 1 && !is_restored ? try_alone(step) : AloneTrial{};
  if (auto why = why_unfair(agreement, alone, step)) return why;
  if (gradient && alone.has_same_loss && has_summed_losses(runs(), gradient->moment.step)) {
    RunOutcome scaled =
        run_({.kind = "reference", .steps = widened_.steps, .loss_scale = 1.0 / streams});
    Agreement again = scaled.run ? hold_against_reference(widened_, *scaled.run) : agreement;
    const Difference* still = gradient_difference(again);
    if (!still || still->moment.step > gradient->moment.step) {
      verdict_.warnings.push_back(summed_loss_warning(runs(), step));
      reference_ = std::move(scaled.run);
      agreement = std::move(again);
    }
  }
  int last_step = widened_.steps;  // After a wrong update, later steps start from other weights.
  for (const Difference& difference : agreement.differences) {
    // An optimizer that reduces the gradients itself leaves none to give the reference.
    const bool follows = !verdict_.findings.empty() && difference.moment.role == Role::updated &&
                         !widened_.clues_of("calls-in-update", difference.moment.step).empty();
    if (follows || difference.moment.step > last_step) continue;
    verdict_.findings.push_back(explain_difference(difference, agreement, runs(), alone));
    if (difference.moment.role == Role::initial) break;  // All else follows from it.
    if (difference.moment.role == Role::updated && difference.kind != Slot::Kind::buffer)
      last_step = difference.moment.step;
  }
  if (agreement.model_output && verdict_.findings.empty())
    verdict_.findings.push_back(explain_output(agreement));
  report_coverage(std::move(agreement));
  return std::nullopt;
}

AloneTrial ValueTrial::try_alone(int step) const {
  const RunOutcome alone = run_({.kind = "reference", .steps = step + 1, .is_alone = true});
  if (!alone.run) return {};
  ScriptRun first_rank{.folder = widened_.folder};
  std::ranges::copy_if(widened_.outputs, std::back_inserter(first_rank.outputs),
                       [&](const Output& one) { return one.rank == 0 && one.step == step; });
  Agreement outputs;
  compare_outputs(first_rank, *alone.run, outputs);
  const std::optional<double> ours = first_loss(widened_, step);
  const std::optional<double> theirs = first_loss(*alone.run, step);
  return {.has_same_loss = ours && theirs && are_close(*ours, *theirs),
          .has_same_outputs = !outputs.model_output && !outputs.inner_output};
}

std::optional<std::string> ValueTrial::why_unfair(const Agreement& agreement,
                                                  const AloneTrial& alone, int step) const {
  if (const auto doubts = reference_.value().clues_of("doubt"); !doubts.empty())
    return doubts[0]->word;
  const auto& output = agreement.inner_output ? agreement.inner_output : agreement.model_output;
  const bool forward_differs = output && output->output->step <= step;
  if (forward_differs && alone.has_same_outputs) {
    return text("what {} returns for a sample depends on the other samples, or on their padding",
                output->output->name);
  }
  const bool has_guessed =
      std::ranges::any_of(layout_, [](const auto& one) { return one.second.is_guess; });
  if (has_guessed && step == 0 && (forward_differs || !has_the_references_loss(runs(), step)))
    return "the script cuts its params by hand, and they are not the reference's in rank order";
  return std::nullopt;
}

void ValueTrial::report_coverage(Agreement agreement, bool is_shared) {
  std::vector<std::string> parts;
  for (const auto& [kind, count] : agreement.counts) parts.push_back(counted(count, kind));
  const int streams = stream_count(reference_.value(), 0);
  verdict_.notes.push_back(text("compared: {}, with one rank in float64{}",
                                parts.empty() ? "nothing" : join(parts, ", "),
                                is_shared     ? ", as it ran for an earlier combination"
                                : streams > 1 ? text(", on the samples of {} ranks joined", streams)
                                              : ""));
  if (!agreement.uncompared_buffers.empty())
    verdict_.notes.push_back("left out: the buffers " + some_of(agreement.uncompared_buffers));
  if (reference_->steps < widened_.steps) {
    verdict_.doubts.push_back(text("on one rank the script takes only {} of its {}",
                                   reference_->steps, counted(widened_.steps, "step")));
  } else if (!agreement.uncompared_gradients.empty()) {
    verdict_.doubts.push_back(
        text("the gradients of {} are not compared, as the mesh and one rank "
             "do not both train them under a name that can be matched",
             some_of(agreement.uncompared_gradients)));
  } else if (!agreement.counts.contains("gradient")) {
    verdict_.doubts.emplace_back("no gradient was compared");
  } else if (!agreement.has_nonzero_gradient && agreement.holds()) {
    verdict_.warnings.push_back(zero_gradients_warning(widened_));
  }
  verdict_.values = std::move(agreement.values);
  verdict_.types = std::move(agreement.types);
}

void ValueTrial::check_against_own_loss() {
  if (const std::optional<std::string> why = why_no_own_loss(widened_)) {
    verdict_.doubts.push_back("there is no reference, and " + *why);
    return;
  }
  std::vector<ScriptRun> nudged;
  for (int direction = 0; direction < own_loss_directions; ++direction) {
    RunOutcome outcome = run_({.kind = "nudged", .steps = 1, .direction = direction});
    if (!outcome.run) {
      verdict_.doubts.push_back("with its params moved, the script stops: " + outcome.failure);
      return;
    }
    nudged.push_back(std::move(*outcome.run));
  }
  OwnLossVerdict own = judge_by_own_loss(widened_, nudged);
  if (own.finding) verdict_.findings.push_back(std::move(*own.finding));
  if (!own.doubt.empty()) verdict_.doubts.push_back("there is no reference, and " + own.doubt);
  std::set<std::string> later;
  for (const Piece& piece : widened_.pieces) {
    if (piece.role != Role::gradient) continue;
    if (piece.step == 0) {
      verdict_.values.note(gradient_of(piece.name), own.margin);
      verdict_.types[gradient_of(piece.name)] = {.shape = widened_.slot_of(piece).shape};
    } else if (!verdict_.types.contains(gradient_of(piece.name))) {
      later.insert(piece.name);
    }
  }
  if (!later.empty()) {
    verdict_.doubts.push_back(text(
        "there is no reference, and {} are trained only after the first step", some_of(later)));
  }
  verdict_.notes.push_back(
      text("compared: the first step's {}, all together, with the change in the ranks' own losses",
           counted(int64_t(verdict_.types.size()), "gradient")));
  verdict_.notes.emplace_back(
      "left out: whether the loss is one device's, and the updates. For a reference, give "
      "--reference-args with which the script runs on one rank");
}

}  // namespace shardcheck::scripts
