#include "checker/values/value_check.hpp"

#include <algorithm>
#include <cmath>

#include "checker/calls/call_comparison.hpp"
#include "checker/values/expected_values.hpp"
#include "checker/values/recorder.hpp"
#include "checker/values/rounding.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck {
namespace {

double deviation(const Comparison& comparison) {
  return worse(comparison.distance.error, comparison.largest_gap());
}

bool is_finite(const Comparison& comparison) {
  return std::isfinite(deviation(comparison)) && std::isfinite(comparison.distance.magnitude);
}

// Decides, a training step at a time, which differences are more than rounding.
class Judge {
 public:
  Judge(const ValueCheck& check, const DataFeed& data, ValueOutcome& outcome)
      : check_(check),
        nudged_runs_(check.compiled, check.simulator, data),
        tie_runs_(check.compiled, check.simulator, data, true),
        outcome_(outcome) {}

  void consider(Comparison comparison) {
    const double size = comparison.distance.magnitude;
    Suspect suspect{{std::move(comparison)}, rounding_floor(check_.compiled.coarsest_type) * size};
    const Probe& probe = *suspect.fault.comparison.probe;
    if (!is_floating(probe.type.dtype)) suspect.automatic = 0;
    if (check_.in_own_types) {
      if (check_.spec.expect.plain_tolerance) suspect.automatic = HUGE_VAL;
      suspect.given =
          tightest_tolerance(check_.spec.expect, probe.name, size, suspect.fault.tolerance);
    }
    holds(suspect) ? note(suspect) : suspects_.push_back(std::move(suspect));
  }

  void end_step(int step) {
    const auto may_be_rounding = [&](const Suspect& suspect) {
      const Comparison& comparison = suspect.fault.comparison;
      return !holds(suspect) && comparison.whole_expected && is_finite(comparison) &&
             !comparison.has_wrong_shape() && deviation(comparison) > suspect.automatic;
    };
    const auto consult = [&](NudgedRuns& runs) {
      for (int sample = 0;
           sample < runs.most_samples() && std::ranges::any_of(suspects_, may_be_rounding);
           ++sample) {
        widen_bounds(runs, sample, step);
      }
    };
    consult(nudged_runs_);
    if (const auto first = std::ranges::find_if(suspects_, may_be_rounding);
        first != suspects_.end() && check_.passes_on_simulator && check_.passes_on_simulator()) {
      consult(tie_runs_);
      if (holds(*first) && outcome_.tie_broken_in.empty())
        outcome_.tie_broken_in = first->fault.comparison.probe->name;
    }
    for (Suspect& suspect : suspects_) {
      note(suspect);
      if (holds(suspect)) continue;
      suspect.fault.bound = std::min(suspect.automatic, suspect.given);
      if (suspect.automatic <= suspect.given) suspect.fault.tolerance = nullptr;
      outcome_.faults.push_back(std::move(suspect.fault));
    }
    suspects_.clear();
    outcome_.step = step;
    std::ranges::stable_sort(outcome_.faults, {}, [](const Fault& fault) {
      const Probe& probe = *fault.comparison.probe;
      return std::pair(probe.order, probe.role != Probe::Role::share);
    });
  }

 private:
  struct Suspect {
    Fault fault;
    double automatic = 0;
    double given = HUGE_VAL;
  };

  static bool holds(const Suspect& suspect) {
    const Comparison& comparison = suspect.fault.comparison;
    return is_finite(comparison) && !comparison.has_wrong_shape() &&
           deviation(comparison) <= std::min(suspect.automatic, suspect.given);
  }

  void widen_bounds(NudgedRuns& runs, int sample, int step) {
    const WholeTensors nudged = runs.tensors(sample, step);
    for (Suspect& suspect : suspects_) {
      const Comparison& comparison = suspect.fault.comparison;
      const auto moved = nudged.find(key_of(*comparison.probe, comparison.microbatch));
      if (moved == nudged.end() || !comparison.whole_expected) continue;
      const double movement = distance(moved->second, comparison.whole_expected).error;
      if (std::isfinite(movement))
        suspect.automatic = std::max(suspect.automatic, NudgedRuns::margin * movement);
    }
  }

  void note(const Suspect& suspect) {
    const Comparison& comparison = suspect.fault.comparison;
    if (check_.recorder && std::isfinite(suspect.automatic))
      check_.recorder->set_rounding(*comparison.probe, suspect.automatic);
    if (!comparison.expected) return;
    const Margin margin{comparison.has_wrong_shape() ? HUGE_VAL : deviation(comparison),
                        std::min(suspect.automatic, suspect.given)};
    const auto [entry, is_new] = outcome_.margins.try_emplace(comparison.probe->name, margin);
    if (margin.is_closer_to_failing(entry->second)) entry->second = margin;
  }

  const ValueCheck& check_;
  NudgedRuns nudged_runs_;
  NudgedRuns tie_runs_;
  ValueOutcome& outcome_;
  std::vector<Suspect> suspects_;
};

class BothSinks final : public Sink {
 public:
  BothSinks(Sink& first, Sink* second) : first_(first), second_(second) {}

  void observe(int probe, int microbatch, int rank, const Tensor& piece) override {
    first_.observe(probe, microbatch, rank, piece);
    if (second_) second_->observe(probe, microbatch, rank, piece);
  }

 private:
  Sink& first_;
  Sink* second_;
};

std::optional<Finding> find_stray_call(const MeshProgram& programs, const Run& run, int step) {
  CallLogger logger(programs);
  CallComparison calls("the plan", "the rank", false);
  for (int rank = 0; rank < programs.mesh.rank_count(); ++rank) {
    if (const auto* issued = run.issued_calls(rank))
      calls.add_rank(rank, logger.planned(rank, step), *issued);
  }
  return calls.finding();
}

}  // namespace

ValueOutcome ValueCheck::run() const {
  ValueOutcome outcome;
  DataFeed feed(compiled, simulator, simulator.device());
  Judge judge(*this, feed, outcome);
  const std::unique_ptr<Run> reference = simulator.start(compiled.reference);
  const std::unique_ptr<Run> mesh = backend.start(compiled.mesh);
  for (int step = 0; step < spec.training_steps() && (saver || recorder || outcome.passed());
       ++step) {
    const bool judges = outcome.passed();
    Data data(feed.next());
    Collector collector(compiled.reference);
    const Stopwatch reference_time;
    reference->step(data, collector);
    outcome.seconds.reference += reference_time.seconds();
    if (on_progress) on_progress((step + 0.5) / spec.training_steps());
    if (step == 0 && in_own_types)
      outcome.unmet_values =
          check_expected_values(spec, compiled, data.sources(), collector.tensors);
    if (saver) {
      saver->add_data(step, compiled.sources, data.sources());
      saver->add_reference(step, compiled.reference, collector.tensors);
    }
    Comparer comparer(compiled.mesh, compiled.reference, std::move(collector.tensors),
                      [&](Comparison comparison) {
                        if (saver) saver->add_mesh(step, comparison);
                        if (judges) judge.consider(std::move(comparison));
                      });
    if (recorder) recorder->begin_step(compiled.sources, data.sources());
    BothSinks sinks(comparer, recorder);
    const Stopwatch mesh_time;
    mesh->step(data, sinks);
    outcome.seconds.mesh += mesh_time.seconds() - comparer.seconds();
    const Stopwatch judging_time;
    comparer.finish();
    if (judges) {
      judge.end_step(step);
      outcome.stray_call = find_stray_call(compiled.mesh, *mesh, step);
    }
    if (recorder) recorder->end_step(*mesh);
    outcome.seconds.compare += comparer.seconds() + judging_time.seconds();
  }
  return outcome;
}

void ValueCheck::save_reference() const {
  DataFeed feed(compiled, simulator, simulator.device());
  const std::unique_ptr<Run> reference = simulator.start(compiled.reference);
  for (int step = 0; step < spec.training_steps(); ++step) {
    Data data(feed.next());
    Collector collector(compiled.reference);
    reference->step(data, collector);
    saver->add_data(step, compiled.sources, data.sources());
    saver->add_reference(step, compiled.reference, collector.tensors);
  }
}

}  // namespace shardcheck
