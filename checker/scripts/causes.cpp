#include "checker/scripts/causes.hpp"

#include <algorithm>
#include <utility>

#include "checker/diagnosis/heat_map.hpp"
#include "checker/diagnosis/ratio.hpp"
#include "checker/scripts/habits.hpp"
#include "checker/scripts/outputs.hpp"
#include "checker/values/distance.hpp"
#include "core/base/text.hpp"

namespace shardcheck::scripts {
namespace {

// The first clue of a kind in a step, or with `is_last` the last one of the first rank that has
// any.
const Clue* clue_in(const ScriptRun& run, std::string_view what, int step, bool is_last = false) {
  const Clue* found = nullptr;
  for (const Clue* clue : run.clues_of(what, step)) {
    if (!clue->source.file.empty() && (!found || (is_last && clue->rank == found->rank)))
      found = clue;
  }
  return found;
}

const Clue* clue_about(const ScriptRun& run, std::string_view what, const Piece& piece) {
  for (const Clue* clue : run.clues_of(what, piece.step)) {
    if (clue->rank == piece.rank && std::ranges::count(clue->names, piece.name) > 0) return clue;
  }
  return nullptr;
}

// The last such clue of a rank up to a step.
const Clue* latest(const ScriptRun& run, std::string_view what, int rank, int step) {
  const Clue* found = nullptr;
  for (const Clue* clue : run.clues_of(what)) {
    if (clue->rank == rank && clue->step <= step) found = clue;
  }
  return found;
}

SourceLine backward_line(const ScriptRun& run, int step) {
  const auto loss = std::ranges::find(run.losses, step, &Loss::step);
  return loss == run.losses.end() ? SourceLine{} : loss->source;
}

struct Losses {
  double reference = 0;
  double mean = 0;
  double least = HUGE_VAL;
  double most = -HUGE_VAL;

  Losses(const Runs& runs, int step) {
    const std::map<int, double> by_rank = runs.widened.losses_in(step);
    for (const auto& [_, loss] : by_rank) {
      mean += loss / double(by_rank.size());
      least = std::min(least, loss);
      most = std::max(most, loss);
    }
    reference = runs.reference->losses_in(step)[0];
  }
};

// The gradients are right as the backward pass leaves them, so what follows it is at fault.
bool blame_later_change(Finding& finding, const Runs& runs, int step) {
  const Clue* write = clue_in(runs.widened, "writes-gradient", step, true);
  const Clue* read = clue_in(runs.widened, "reads-gradient", step);
  if (!runs.reference || !write ||
      !relate_gradients(runs.widened, *runs.reference, step, Role::raw).agree)
    return false;
  finding.cause = "changed-after-backward";
  point_at(finding, write->source);
  finding.details.emplace_back(
      "The backward pass is right. The gradients go wrong between it and the optimizer's step, and "
      "this is the last line that changes them.");
  if (read && read->source.line != write->source.line)
    finding.details.push_back(text("They are first read at {}.", cited(read->source)));
  const Clue* call = clue_in(runs.widened, "calls", step, true);
  if (call && call->source.line != write->source.line)
    finding.details.push_back(text("The script's last call is at {}.", cited(call->source)));
  finding.fix =
      "A norm for clipping must take in all ranks' shards, and a reduction must give what "
      "one device would have.";
  return true;
}

void explain_unreduced(Finding& finding, const Drift& drift, const Runs& runs) {
  const Piece& piece = *drift.first;
  const bool reduces = clue_about(runs.written, "reduces", piece) != nullptr;
  const Clue* bypass = clue_about(runs.written, "bypasses-wrapper", piece);
  const Clue* flag = clue_about(runs.written, "does-not-reduce", piece);
  if (!reduces && bypass) {
    finding.cause = "wrapper-bypassed";
    point_at(finding, bypass->source);
    finding.details.emplace_back(
        "This line runs the module without its DistributedDataParallel, which reduces gradients "
        "only after its own forward pass.");
    finding.fix = "Call the wrapper, and not its `.module`.";
  } else if (!reduces && flag) {
    finding.cause = "never-synchronised";
    point_at(finding, flag->source);
    finding.details.emplace_back(
        "This line turns DistributedDataParallel's all-reduce off, and no forward pass of the step "
        "has it on.");
    finding.fix = "The last microbatch before the optimizer's step must run with it on.";
  } else if (const Clue* write = clue_in(runs.widened, "writes-gradient", piece.step);
             !write || runs.widened.slot_of(piece).holders.empty() ||
             !blame_later_change(finding, runs, piece.step)) {
    const Clue* call = clue_in(runs.widened, "calls", piece.step, true);
    point_at(finding, call ? call->source : backward_line(runs.widened, piece.step));
    finding.details.push_back(text("The param is used at {}.", cited(piece.source)));
    if (runs.reference &&
        relate_gradients(runs.widened, *runs.reference, piece.step, Role::raw).agree) {
      finding.cause = "not-reduced";
      finding.details.emplace_back("Reduced over the ranks, it would be the reference's.");
      finding.fix = "All-reduce this gradient over the ranks that share the param.";
    }
  }
}

// A line that scales the mesh's loss or gradients, and by how much more than the reference's.
struct Scaling {
  const Clue* line = nullptr;
  double ratio = 1;
};

// The one that gives `factor`, or else the first that depends on the ranks.
Scaling scaling_line(const Runs& runs, int step, double factor) {
  Scaling first;
  // What the user's own code does comes before what a library does for it.
  std::vector<const Clue*> lines = runs.widened.clues_of("scales", step);
  std::stable_partition(lines.begin(), lines.end(),
                        [](const Clue* one) { return one->source.library.empty(); });
  for (const Clue* ours : lines) {
    double theirs = 1;
    for (const Clue* clue : runs.reference->clues_of("scales", step)) {
      if (clue->source == ours->source) theirs = clue->number;
    }
    const Scaling own{ours, ours->number / theirs};
    if (are_close(own.ratio, factor)) return own;
    if (!first.line && (factor > 1 ? own.ratio > 1 : own.ratio < 1)) first = own;
  }
  return first;
}

// A line at which the ranks scale by different numbers, such as their own counts of tokens.
const Clue* unequal_scaling(const ScriptRun& run, int step) {
  std::map<SourceLine, std::map<int, std::set<double>>> factors;
  for (const Clue* clue : run.clues_of("scales", step))
    factors[clue->source][clue->rank].insert(clue->number);
  for (const Clue* clue : run.clues_of("scales", step)) {
    const auto& by_rank = factors[clue->source];
    if (by_rank.begin()->second != by_rank.rbegin()->second) return clue;
  }
  return nullptr;
}

void blame_scaling(Finding& finding, const Clue& clue) {
  point_at(finding, clue.source);
  if (clue.set_at > 0 && clue.set_at != clue.source.line)
    finding.details.push_back(
        text("`{}` is set at {}.", clue.word, cited({clue.source.file, clue.set_at})));
}

void explain_factor(Finding& finding, const Runs& runs, int step, double factor) {
  finding.factor = factor;
  finding.cause = "gradient-scaled";
  finding.headline = text("every gradient is {} times the reference's", as_ratio(factor));
  if (const auto [line, ratio] = scaling_line(runs, step, factor); line) {
    finding.details.push_back(
        text("This line scales by {} times as much as it does on one rank.", as_ratio(ratio)));
    blame_scaling(finding, *line);
    finding.fix = "DDP and FSDP average the ranks' gradients already: scale only to undo that.";
    return;
  }
  const Clue* call = clue_in(runs.widened, "calls", step, true);
  const Clue* scale = clue_in(runs.widened, "scales", step, true);
  point_at(finding, backward_line(runs.widened, step));
  if (scale) blame_scaling(finding, *scale);
  if (call && !scale) point_at(finding, call->source);
  if (call && scale)
    finding.details.push_back(text("The last call is at {}.", cited(call->source)));
  finding.fix = "Look for a sum where the ranks should be averaged, or the reverse.";
}

void explain_loss(Finding& finding, const Runs& runs, int step, const AloneTrial& alone) {
  const Losses losses(runs, step);
  const double gap = std::fabs(losses.mean / losses.reference - 1);
  finding.details.push_back(
      text("The mean of the ranks' losses is {0:.{2}g}, and one rank's loss on all "
           "their samples is {1:.{2}g}.",
           losses.mean, losses.reference, gap > 1e-3 ? 5 : 9));
  const Clue* scaling = unequal_scaling(runs.widened, step);
  const Clue* made = clue_in(runs.widened, "makes-loss", step, true);
  point_at(finding, made ? made->source : backward_line(runs.widened, step));
  if (scaling) blame_scaling(finding, *scaling);
  const Clue* call = clue_in(runs.widened, "drops-gradient", step);
  if (call) finding.details.push_back(text("It goes through the call at {}.", cited(call->source)));
  finding.cause = "loss-differs";
  if (alone.has_same_loss && losses.least < losses.reference && losses.reference < losses.most) {
    finding.cause = "mean-of-means";
    finding.details.emplace_back(
        "Each rank's loss is right for its own samples, but the ranks are weighed alike, though "
        "their losses are means over different counts.");
    finding.fix = "Sum the loss, all-reduce the count, and divide by the count over the ranks.";
  } else if (alone.has_same_loss) {
    finding.details.emplace_back(
        "Each rank's loss is right for its own samples alone, but it is no mean over samples: they "
        "affect each other, as a contrastive loss's negatives do.");
  }
}

void blame_forward(Finding& finding, const OutputDifference& first) {
  finding.cause = "forward-differs";
  point_at(finding, first.output->source);
  finding.details.push_back(
      text("The forward pass differs already, first in what {} returns here.", first.output->name));
  if (first.before && first.before->name != first.output->name) {
    finding.details.push_back(text("The module before it is {}, at {}.", first.before->name,
                                   cited(first.before->source)));
  }
}

void explain_gradient(Finding& finding, const Agreement& agreement, const Runs& runs, int step,
                      const AloneTrial& alone) {
  const auto& output = agreement.inner_output ? agreement.inner_output : agreement.model_output;
  if (output && output->output->step <= step) return blame_forward(finding, *output);
  const GradientRelation raw = relate_gradients(runs.widened, *runs.reference, step, Role::raw);
  const std::optional<double> applied =
      relate_gradients(runs.widened, *runs.reference, step, Role::gradient).factor;
  // Clipping hides a factor, and a wrong norm makes one.
  const double inverse = applied ? std::max(*applied, 1 / *applied) : 0.5;
  if (applied && (!raw.agree || are_close(inverse, std::round(inverse))))
    return explain_factor(finding, runs, step,
                          raw.agree ? *applied : raw.factor.value_or(*applied));
  if (blame_later_change(finding, runs, step)) return;
  if (!has_the_references_loss(runs, step)) return explain_loss(finding, runs, step, alone);
  finding.cause = "backward-differs";
  finding.details.emplace_back("The loss is the reference's, so the backward pass is at fault.");
  blame_backward(finding, runs.widened, step);
}

}  // namespace

void point_at(Finding& finding, const SourceLine& source) {
  if (source.file.empty()) return;
  const std::string earlier = text("From {}, the library", cited(source_of(finding.location)));
  std::erase_if(finding.details, [&](const std::string& one) { return one.starts_with(earlier); });
  finding.location = locate(source);
  if (!source.library.empty()) finding.details.push_back(library_sentence(source));
}

void blame_backward(Finding& finding, const ScriptRun& widened, int step) {
  if (const Clue* call = clue_in(widened, "drops-gradient", step)) {
    point_at(finding, call->source);
    finding.details.emplace_back(
        "This call is given a tensor that needs a gradient, and passes none back.");
    finding.fix = "Use the call of torch.distributed.nn.functional, which has a backward pass.";
    return;
  }
  point_at(finding, backward_line(widened, step));
  bool is_first = true;
  for (const char* what : {"calls-in-backward", "calls", "writes-gradient"}) {
    const Clue* clue = clue_in(widened, what, step);
    if (!clue) continue;
    if (std::exchange(is_first, false)) {
      point_at(finding, clue->source);
    } else if (cited(clue->source) != cited(source_of(finding.location))) {
      finding.details.push_back(text("See also {}.", cited(clue->source)));
    }
  }
}

Finding explain_drift(const Drift& drift, const Runs& runs, bool is_only_as_written) {
  const Moment& moment = drift.moment;
  const Piece& first = *drift.first;
  const ScriptRun& run = is_only_as_written ? runs.written : runs.widened;
  const Slot::Kind kind = run.slot_of(first).kind;
  Finding finding{.kind = FindingKind::replica,
                  .headline = text("{} differs between ranks {} and {}", moment.subject(kind),
                                   first.rank, drift.other->rank),
                  .tensor = moment.id(),
                  .step = moment.step,
                  .axis = run.axis_between(first.rank, drift.other->rank),
                  .ranks = drift.ranks,
                  .details = {text("They should hold the same values, and differ by up to {:.3g} "
                                   "where the largest is {:.3g}.",
                                   drift.margin.error, drift.magnitude)},
                  .consequences = drift.later,
                  .cause = "replicas-differ"};
  point_at(finding, first.source);
  const Clue* seed = latest(runs.written, "seeds", first.rank, moment.step);
  if (drift.is_of_rate) {
    finding.cause = "rates-differ";
    finding.headline =
        text("the learning rate of {} is {:g} on rank {} and {:g} on rank {}", moment.name,
             first.rate.value_or(0), first.rank, drift.other->rate.value_or(0), drift.other->rank);
    finding.details.clear();
    for (const int rank : {first.rank, drift.other->rank}) {
      if (const Clue* set = latest(run, "sets-rate", rank, moment.step))
        point_at(finding, set->source);
    }
    finding.fix = "Give a schedule only what all ranks agree on, such as a loss after all_reduce.";
  } else if (moment.role == Role::initial) {
    finding.cause = "initial-weights";
    if (seed) finding.details.push_back(text("The seed is set at {}.", cited(seed->source)));
    finding.fix = "Build the model from one seed on all ranks, or broadcast it from one of them.";
  } else if (is_only_as_written && have_other_masks(runs.written, first.rank, drift.other->rank)) {
    finding.cause = "dropout-masks-differ";
    const Clue* mask = clue_in(runs.written, "mask", moment.step);
    if (seed || mask) point_at(finding, (seed ? seed : mask)->source);
    finding.details.push_back(text("With dropout off they agree, and they draw different masks{}.",
                                   mask ? " at " + cited(mask->source) : ""));
    finding.fix = "Ranks that hold the same activations need the same seed for their dropout.";
  } else if (moment.role == Role::gradient && !is_only_as_written) {
    explain_unreduced(finding, drift, runs);
  } else if (kind == Slot::Kind::buffer) {
    finding.details.emplace_back("DDP then gives all ranks the buffers of rank 0.");
    if (run.slot_of(first).holders.empty()) finding.details.pop_back();
    finding.fix = "If it is computed from the batch, all-reduce what goes into it.";
  } else if (const Clue* update = clue_in(run, "update", moment.step)) {
    point_at(finding, update->source);
  }
  return finding;
}

Finding explain_difference(const Difference& difference, const Agreement& agreement,
                           const Runs& runs, const AloneTrial& alone) {
  const Moment& moment = difference.moment;
  Finding finding{
      .headline = text("{} differs from the reference", moment.subject(difference.kind)),
      .tensor = moment.id(),
      .step = moment.step,
      .details = {text("It is off by up to {:.3g} where the largest is {:.3g}; rounding explains "
                       "{:.2g}.",
                       difference.margin.error, magnitude(difference.expected),
                       difference.margin.bound)},
      .consequences = difference.later,
      .evidence = std::make_shared<Evidence>(
          Evidence{heat_map(difference.got, difference.expected, difference.margin.bound)}),
      .cause = difference.kind == Slot::Kind::buffer ? "buffer-differs" : "update-differs"};
  point_at(finding, difference.source);
  const Clue* load = latest(runs.written, "loads", 0, moment.step);
  if (!std::isfinite(magnitude(difference.got)) && !std::isfinite(difference.margin.error)) {
    finding.cause = "not-finite";
    finding.headline = moment.subject(difference.kind) + " holds a NaN or an infinity";
    finding.details.clear();
    if (moment.role == Role::initial)
      finding.fix = "After `to_empty`, every param must be initialised or loaded.";
  } else if (moment.role == Role::gradient) {
    explain_gradient(finding, agreement, runs, moment.step, alone);
    const std::optional<double> factor = factor_between(difference.got, difference.expected);
    if (factor && !finding.factor && finding.cause == "backward-differs") {
      finding.factor = factor;
      finding.headline = text("{} is {} times the reference's", moment.id(), as_ratio(*factor));
    }
  } else if (moment.role == Role::initial) {
    finding.cause = "restored-wrongly";
    finding.details.emplace_back("On one rank, the script's own checkpoint restores other values.");
    if (!difference.named_at.file.empty())
      finding.details.push_back(text("Its module is named at {}.", cited(difference.named_at)));
    if (load) point_at(finding, load->source);
    finding.fix =
        "Each shard or expert needs a key of its own in a checkpoint, or must be a DTensor.";
  } else if (difference.kind != Slot::Kind::buffer) {
    finding.details.emplace_back("The reference has applied the same gradient at the same rate.");
    if (const Clue* update = clue_in(runs.widened, "update", moment.step))
      point_at(finding, update->source);
  }
  return finding;
}

Finding explain_output(const Agreement& agreement) {
  const OutputDifference& difference = agreement.model_output.value();
  Finding finding{.headline = text("{} differs from the reference", difference.output->name),
                  .location = locate(difference.output->source),
                  .tensor = {difference.output->name},
                  .step = difference.output->step,
                  .ranks = {difference.output->rank},
                  .cause = "forward-differs"};
  if (agreement.inner_output) blame_forward(finding, *agreement.inner_output);
  return finding;
}

bool has_the_references_loss(const Runs& runs, int step) {
  const Losses losses(runs, step);
  return are_close(losses.mean, losses.reference) || has_summed_losses(runs, step);
}

bool has_summed_losses(const Runs& runs, int step) {
  const int streams = stream_count(*runs.reference, step);
  const Losses losses(runs, step);
  return streams > 1 && are_close(losses.mean * streams, losses.reference);
}

Finding summed_loss_warning(const Runs& runs, int step) {
  const double factor = 1.0 / stream_count(*runs.reference, step);
  const Clue* made = clue_in(runs.widened, "makes-loss", step, true);
  return {.headline = text("each rank sums its loss and the ranks are averaged, so the gradient is "
                           "{} of one device's",
                           as_ratio(factor)),
          .location = locate(made ? made->source : backward_line(runs.widened, step)),
          .factor = factor,
          .details = {"The reference is scaled likewise."},
          .fix = "If the rate was tuned on one device, take the mean, or multiply by the ranks.",
          .cause = "summed-loss"};
}

}  // namespace shardcheck::scripts
