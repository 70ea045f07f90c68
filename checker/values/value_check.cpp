#include "checker/values/value_check.hpp"

#include <algorithm>
#include <cmath>

#include "checker/values/expected_values.hpp"
#include "checker/values/narrowed_reference.hpp"
#include "checker/values/not_finite.hpp"
#include "checker/values/recorder.hpp"
#include "checker/values/row_sorter.hpp"
#include "core/base/stopwatch.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

// Adam divides by the root of a square that a narrow type may round to zero. Then a few elements
// jump by any amount, and too seldom for nudged runs to show it.
bool is_jump_of_few_elements(const Ruling& fault) {
  constexpr int64_t one_in = 16;
  const Comparison& comparison = fault.comparison;
  if (!comparison.is_update() || !comparison.has_whole_pair() || !comparison.is_finite() ||
      comparison.error() > fault.given || comparison.largest_gap() > 0)
    return false;
  const std::vector<double> got = values_of<double>(comparison.assembled());
  const std::vector<double> wanted = values_of<double>(comparison.expected);
  int64_t jumps = 0;
  for (size_t i = 0; i < got.size(); ++i)
    jumps += std::fabs(got[i] - wanted[i]) > fault.bound() ? 1 : 0;
  return jumps <= 1 + comparison.expected.count() / one_in;
}

// Puts each training step's comparisons before the judge, and its rulings into the outcome.
class StepRulings {
 public:
  StepRulings(const ValueCheck& check, const DataFeed& data, ValueOutcome& outcome)
      : check_(check),
        nudged_runs_(check.compiled, check.simulator, data),
        tie_breaking_runs_(check.compiled, check.simulator, data, /*breaks_ties=*/true),
        judge_(bounds_by(nudged_runs_, check.decides)),
        outcome_(outcome) {}

  // Only what fails is kept, so that the tensors of the rest can be freed.
  void add(Comparison comparison) {
    Ruling ruling = judge_.rule(std::move(comparison));
    ruling.holds() ? note(ruling) : doubtful_.push_back(std::move(ruling));
  }

  void end_step(int step) {
    if (check_.spares_reference()) {
      outcome_.faults = std::exchange(doubtful_, {});
      return;
    }
    judge_.reconsider(doubtful_, step);
    std::ranges::stable_sort(doubtful_, {}, [](const Ruling& ruling) {
      return recorded_order(*ruling.comparison.probe);
    });
    allow_broken_ties(step);
    if (!check_.decides) allow_jumps(step);
    for (Ruling& ruling : std::exchange(doubtful_, {})) {
      note(ruling);
      if (ruling.is_in_doubt() && !outcome_.doubt) outcome_.doubt = ruling.doubt(step);
      if (ruling.is_fault()) outcome_.faults.push_back(std::move(ruling));
    }
    outcome_.step = step;
  }

 private:
  Bounds bounds_by(NudgedRuns& runs, bool has_ceiling) {
    return {.coarsest = check_.compiled.coarsest_type,
            .nudged_runs = &runs,
            .has_ceiling = has_ceiling,
            .expect = check_.in_own_types ? &check_.spec.expect : nullptr,
            .has_overflowed = [this] { return has_overflowed(); }};
  }

  // An infinity that no arithmetic has made is a mask.
  bool has_overflowed() {
    if (!has_overflowed_) {
      has_overflowed_ = first_non_finite(check_.compiled, check_.compiled.reference,
                                         check_.spec.training_steps() - 1, check_.simulator)
                            .has_value();
    }
    return *has_overflowed_;
  }

  void allow_broken_ties(int step) {
    const auto first = std::ranges::find_if(doubtful_, [](const Ruling& ruling) {
      return ruling.may_be_rounding() || ruling.is_in_doubt();
    });
    if (first == doubtful_.end() || !check_.passes_on_simulator || !check_.passes_on_simulator())
      return;
    for (Ruling& ruling : doubtful_) ruling.ceiling = HUGE_VAL;
    Judge(bounds_by(tie_breaking_runs_, /*has_ceiling=*/false)).reconsider(doubtful_, step);
    if (first->holds() && !outcome_.tie_broken_in)
      outcome_.tie_broken_in = first->comparison.probe->tensor;
  }

  // The gradients agree, and in float64 so do the updates.
  void allow_jumps(int step) {
    if (!std::ranges::all_of(doubtful_, [](const Ruling& ruling) {
          return ruling.holds() || is_jump_of_few_elements(ruling);
        }))
      return;
    for (Ruling& ruling : doubtful_) {
      if (ruling.holds()) continue;
      ruling.rounding = ruling.comparison.error();
      if (outcome_.parting) continue;
      outcome_.parting = text(
          "in {}, the update of step {} magnifies rounding, and a few elements of {} jump by up to "
          "{:.3g}. Later steps are compared only in float64, where the plan is right",
          check_.compiled.coarsest_type, step, ruling.comparison.probe->tensor, ruling.rounding);
    }
  }

  void note(const Ruling& ruling) {
    const Probe& probe = *ruling.comparison.probe;
    if (check_.recorder && std::isfinite(ruling.rounding))
      check_.recorder->set_rounding(probe, std::min(ruling.rounding, ruling.ceiling));
    if (ruling.comparison.expected) outcome_.values.note(probe.tensor, ruling.margin());
  }

  const ValueCheck& check_;
  NudgedRuns nudged_runs_;
  NudgedRuns tie_breaking_runs_;
  Judge judge_;
  ValueOutcome& outcome_;
  std::vector<Ruling> doubtful_;
  std::optional<bool> has_overflowed_;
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
  for (int step = 0; step < spec.training_steps(); ++step) {
    const bool judges = outcome.passed() && !outcome.parting;
    if (!judges && !saver && !recorder) break;
    Data data(feed.next());
    Collector collector(compiled.reference);
    const Stopwatch reference_time;
    if (spares_reference()) {
      collector.tensors = narrowed->take();
    } else {
      reference->step(data, collector);
    }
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
                        if (narrowed && !in_own_types) narrowed->add(comparison);
                        if (judges) rulings.add(std::move(comparison));
                      });
    if (recorder) recorder->begin_step(compiled.sources, data.sources());
    BothSinks sinks(comparer, recorder);
    const Stopwatch mesh_time;
    RowSorter sorter(compiled.mesh, sinks);
    mesh->step(data, sorter);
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
