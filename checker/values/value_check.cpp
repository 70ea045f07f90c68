#include "checker/values/value_check.hpp"

#include <algorithm>
#include <cmath>

#include "checker/values/expected_values.hpp"
#include "checker/values/recorder.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck {
namespace {

// Puts each training step's comparisons before the judge, and its rulings into the outcome.
class StepRulings {
 public:
  StepRulings(const ValueCheck& check, const DataFeed& data, ValueOutcome& outcome)
      : check_(check),
        nudged_runs_(check.compiled, check.simulator, data),
        tie_breaking_runs_(check.compiled, check.simulator, data, /*breaks_ties=*/true),
        judge_(bounds_by(nudged_runs_)),
        outcome_(outcome) {}

  // Only what fails is kept, so that the tensors of the rest can be freed.
  void add(Comparison comparison) {
    Ruling ruling = judge_.rule(std::move(comparison));
    ruling.holds() ? note(ruling) : doubtful_.push_back(std::move(ruling));
  }

  void end_step(int step) {
    judge_.reconsider(doubtful_, step);
    if (const auto first = std::ranges::find_if(doubtful_, &Ruling::may_be_rounding);
        first != doubtful_.end() && check_.passes_on_simulator && check_.passes_on_simulator()) {
      Judge(bounds_by(tie_breaking_runs_)).reconsider(doubtful_, step);
      if (first->holds() && !outcome_.tie_broken_in)
        outcome_.tie_broken_in = first->comparison.probe->tensor;
    }
    for (Ruling& ruling : std::exchange(doubtful_, {})) {
      note(ruling);
      if (!ruling.holds()) outcome_.faults.push_back(std::move(ruling));
    }
    outcome_.step = step;
    std::ranges::stable_sort(outcome_.faults, {}, [](const Ruling& fault) {
      return recorded_order(*fault.comparison.probe);
    });
  }

 private:
  Bounds bounds_by(NudgedRuns& runs) const {
    return {.coarsest = check_.compiled.coarsest_type,
            .nudged_runs = &runs,
            .expect = check_.in_own_types ? &check_.spec.expect : nullptr};
  }

  void note(const Ruling& ruling) {
    const Probe& probe = *ruling.comparison.probe;
    if (check_.recorder && std::isfinite(ruling.rounding))
      check_.recorder->set_rounding(probe, ruling.rounding);
    if (ruling.comparison.expected) outcome_.values.note(probe.tensor, ruling.margin());
  }

  const ValueCheck& check_;
  NudgedRuns nudged_runs_;
  NudgedRuns tie_breaking_runs_;
  Judge judge_;
  ValueOutcome& outcome_;
  std::vector<Ruling> doubtful_;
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

}  // namespace

ValueOutcome ValueCheck::run() const {
  ValueOutcome outcome;
  DataFeed feed(compiled, simulator, simulator.device());
  StepRulings rulings(*this, feed, outcome);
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
                        if (judges) rulings.add(std::move(comparison));
                      });
    if (recorder) recorder->begin_step(compiled.sources, data.sources());
    BothSinks sinks(comparer, recorder);
    const Stopwatch mesh_time;
    mesh->step(data, sinks);
    outcome.seconds.mesh += mesh_time.seconds() - comparer.seconds();
    const Stopwatch judging_time;
    comparer.finish();
    if (judges) {
      rulings.end_step(step);
      if (check_calls) outcome.stray_call = check_calls(*mesh, step);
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
