#include "checker/commands/check.hpp"

#include <algorithm>

#include "checker/calls/call_comparison.hpp"
#include "checker/calls/plan_faults.hpp"
#include "checker/diagnosis/causes.hpp"
#include "checker/diagnosis/fixes.hpp"
#include "checker/diagnosis/misfits.hpp"
#include "checker/diagnosis/unequal_sizes.hpp"
#include "checker/diagnosis/written_update.hpp"
#include "checker/estimate/estimate.hpp"
#include "checker/plan/expectations.hpp"
#include "checker/plan/schedule_hang.hpp"
#include "checker/plan/summary.hpp"
#include "checker/plan/unjoined_steps.hpp"
#include "checker/values/expected_values.hpp"
#include "checker/values/memory_guard.hpp"
#include "checker/values/narrowed_reference.hpp"
#include "checker/values/recorder.hpp"
#include "compiler/read/read_spec.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck {
namespace {

bool needs_float64_run(const Spec& spec, const Compiled& compiled) {
  return compiled.coarsest_type != DType::float64 && !spec.expect.plain_tolerance;
}

class SpecCheck {
 public:
  SpecCheck(const Spec& spec, const CheckOptions& options, Result& result)
      : spec_(spec),
        options_(options),
        result_(result),
        backend_(options.backend ? *options.backend : options.simulator),
        compiled_(compile(spec, {.for_running = options.runs})) {
    if (!options.save_path.empty()) saver_.emplace(options.saves_mesh);
  }

  void run() {
    std::optional<Finding> stall = find_schedule_hang(spec_, compiled_.timetable);
    if (!stall) stall = find_fault_in_calls(compiled_);
    if (compiled_.differs_from_plan) {
      describe_plan(compile(spec_, {.for_running = false}), !stall);
    } else {
      describe_plan(compiled_, !stall);
    }
    check_expected_names(spec_, compiled_);
    std::vector<Finding> of_plan;
    for (const ForbiddenCall& call : compiled_.forbidden_calls)
      of_plan.push_back(finding_of(call, spec_.mesh));
    std::ranges::move(check_plan_expectations(spec_.expect, result_), std::back_inserter(of_plan));
    try {
      find_faults(stall);
      if (options_.runs && result_.verdict.findings.empty()) check_steps_left_out();
    } catch (const Unavailable& why) {
      // What was found stands, though the rest could not be checked.
      if (spec_.expect.fails || (result_.verdict.findings.empty() && of_plan.empty())) throw;
      result_.verdict.notes.emplace_back(why.what());
      saver_.reset();
    }
    if (options_.runs && options_.tries_fixes && !result_.verdict.findings.empty() &&
        !is_backend_at_fault_ && !has_tried_fixes_ && compiled_.timetable.cycle.empty())
      suggest_fix();
    for (Finding& finding : result_.verdict.findings) explain_written_update(spec_, finding);
    if (!stall)
      result_.verdict.findings.insert(result_.verdict.findings.end(), of_plan.begin(),
                                      of_plan.end());
    if (saver_) write_safetensors(options_.save_path, saver_->contents());
    give_verdict();
  }

 private:
  void describe_plan(const Compiled& plan, bool can_run) {
    summarise_plan(spec_, plan, result_);
    result_.verdict.notes = compiled_.notes;
    if (spec_.hardware && can_run) result_.plan.estimate = estimate_plan(spec_, plan, result_.plan);
  }

  double available_memory() const {
    return options_.max_memory.value_or(double(available_host_memory()));
  }

  void find_faults(const std::optional<Finding>& stall) {
    if (stall) {
      result_.verdict.findings = {*stall};
      if (!options_.record_path.empty())
        result_.verdict.notes.emplace_back("nothing is recorded, as the mesh cannot run");
      save_without_mesh();
    } else if (options_.runs) {
      check_values();
    } else {
      for (const ShapeMisfit& misfit : compiled_.misfits)
        result_.verdict.findings.push_back(finding_of(misfit, spec_.mesh));
    }
  }

  void check_steps_left_out() {
    const auto check = [&](const Spec& changed) {
      const CheckOptions options{.simulator = options_.simulator,
                                 .backend = options_.backend,
                                 .max_memory = options_.max_memory,
                                 .tries_fixes = options_.tries_fixes};
      Result again{.spec = result_.spec, .mesh = result_.mesh};
      try {
        SpecCheck(changed, options, again).run();
      } catch (const std::exception&) {
        again = result_of_exception(std::move(again));
      }
      has_tried_fixes_ = true;
      return again;
    };
    check_unjoined_steps(spec_, compiled_, check, result_);
  }

  void save_without_mesh() {
    if (!saver_) return;
    if (saver_->from_mesh()) {
      result_.verdict.notes.emplace_back("nothing is saved, as the mesh cannot run");
      saver_.reset();
      return;
    }
    require_memory(compiled_, options_.simulator, false, available_memory());
    ValueCheck{.spec = spec_,
               .compiled = compiled_,
               .simulator = options_.simulator,
               .backend = backend_,
               .in_own_types = true,
               .saver = &*saver_}
        .save_reference();
  }

  // In float64, rounding and a bug are many orders of magnitude apart, so that run decides.
  void check_values() {
    if (!options_.record_path.empty()) recorder_.emplace(compiled_.mesh);
    try {
      // Real ranks would hang on sizes that differ, or read what was never sent.
      if (compiled_.has_written_sizes_from_data && &backend_ != &options_.simulator)
        passes_on_simulator(spec_, compiled_, true);
      if (&backend_ == &options_.simulator && !saver_ && !recorder_ &&
          NarrowedReference::suits(spec_, compiled_))
        narrowed_.emplace(compiled_.reference);
      if (needs_float64_run(spec_, compiled_))
        check_values_of(compile(spec_, {.widens = true}), false);
      if ((result_.verdict.findings.empty() && !doubt_) || saver_ || recorder_)
        check_values_of(compiled_, true);
      if (recorder_) recorder_->finish();
    } catch (const UnequalSizes& sizes) {
      if (result_.verdict.findings.empty())
        result_.verdict.findings.push_back(finding_of(sizes, compiled_.mesh));
      saver_.reset();
    } catch (const RankFailure& failure) {
      // If bad input has stopped the rank, this throws the error with its line.
      if (failure.refused_values) passes_on_simulator(first_steps(steps_reached_), compiled_, true);
      result_.verdict.findings.push_back(failure.finding);
      is_backend_at_fault_ = true;
      saver_.reset();
    }
    if (recorder_) write_record(options_.record_path, recorder_->record());
    if (std::string machine = backend_.description(); !machine.empty())
      result_.verdict.notes.push_back(std::move(machine));
  }

  // What real ranks did is explained by the steps that they reached. The rest could take hours.
  Spec first_steps(int64_t steps) const {
    Spec shorter = spec_;
    if (shorter.train) shorter.train->steps = int(std::min<int64_t>(steps, shorter.train->steps));
    return shorter;
  }

  // Whether the simulator can run both sides, and leave `spare` bytes.
  bool has_room(const Compiled& compiled, double spare = 0) const {
    try {
      require_memory(compiled, options_.simulator, true, available_memory() - spare);
    } catch (const Unavailable&) {
      return false;
    }
    return true;
  }

  bool passes_on_simulator(const Spec& spec, const Compiled& compiled, bool in_own_types) const {
    return has_room(compiled) && compiled.misfits.empty() &&
           ValueCheck{.spec = spec,
                      .compiled = compiled,
                      .simulator = options_.simulator,
                      .backend = options_.simulator,
                      .in_own_types = in_own_types,
                      .decides = !in_own_types || !needs_float64_run(spec, compiled)}
               .run()
               .passed();
  }

  // A fault that the simulator does not show is not the plan's, so no change to the spec mends it.
  void blame_backend() {
    is_backend_at_fault_ = true;
    for (Finding& finding : result_.verdict.findings) finding.fix.clear();
    result_.verdict.findings[0].fix = text(
        "The plan passes on the simulator, so the fault is in the machines or their libraries: run "
        "`shardcheck conform --backend {}` on them.",
        backend_.name());
  }

  void check_values_of(const Compiled& compiled, bool in_own_types) {
    // If the float64 run fits beside the narrowed tensors, so does the run after it.
    if (narrowed_ && !in_own_types && !has_room(compiled, narrowed_->bytes())) narrowed_.reset();
    if (!narrowed_) {
      require_memory(compiled, options_.simulator, &backend_ == &options_.simulator,
                     available_memory());
    }
    ValueCheck check{.spec = spec_,
                     .compiled = compiled,
                     .simulator = options_.simulator,
                     .backend = backend_,
                     .in_own_types = in_own_types};
    check.decides = !in_own_types || !needs_float64_run(spec_, compiled_) || doubt_ ||
                    !result_.verdict.findings.empty();
    if (in_own_types && saver_) check.saver = &*saver_;
    if (in_own_types && recorder_) check.recorder = &*recorder_;
    const int runs = needs_float64_run(spec_, compiled_) ? 2 : 1;
    if (options_.on_progress)
      check.on_progress = [&](double share) {
        options_.on_progress((share + (in_own_types ? runs - 1 : 0)) / runs);
      };
    steps_reached_ = 1;
    check.check_calls = [&](const Run& run, int step) {
      steps_reached_ = step + 2;
      return find_stray_call(compiled.mesh, run, step);
    };
    bool is_plan_right = true;
    int64_t steps_simulated = 0;
    if (&backend_ != &options_.simulator) {
      check.passes_on_simulator = [&] {
        if (is_plan_right &&
            steps_simulated < std::min<int64_t>(steps_reached_, spec_.training_steps())) {
          // It may be asked in every step, so it looks ahead.
          steps_simulated = 4 * steps_reached_;
          is_plan_right = passes_on_simulator(first_steps(steps_simulated), compiled, in_own_types);
        }
        return is_plan_right;
      };
    }
    if (narrowed_) check.narrowed = &*narrowed_;
    ValueOutcome outcome = check.run();
    const bool runs_again = check.spares_reference() && !outcome.passed();
    check.narrowed = nullptr;
    if (!outcome.passed()) narrowed_.reset();
    if (runs_again) {
      outcome = {};  // Its faults hold tensors.
      outcome = check.run();
    }
    if (outcome.tie_broken_in && in_own_types) {
      result_.verdict.notes.push_back(
          text("{} depends on an exact tie, which rounding on the ranks has "
               "broken; there the plan is right on the simulator",
               *outcome.tie_broken_in));
    }
    result_.seconds.reference += outcome.seconds.reference;
    result_.seconds.mesh += outcome.seconds.mesh;
    result_.seconds.compare += outcome.seconds.compare;
    if (!result_.verdict.findings.empty() || doubt_) return;
    doubt_ = outcome.doubt;
    if (outcome.parting) result_.verdict.notes.push_back(*outcome.parting);
    result_.verdict.findings = find_causes(check, outcome);
    if (!result_.verdict.findings.empty() && in_own_types && needs_float64_run(spec_, compiled_) &&
        !outcome.faults.empty()) {
      result_.verdict.findings[0].details.push_back(
          text("In float64 the plan is right: this shows only in {}.", compiled.coarsest_type));
    }
    if (outcome.stray_call) result_.verdict.findings.push_back(*outcome.stray_call);
    if (!result_.verdict.findings.empty() && check.passes_on_simulator &&
        check.passes_on_simulator())
      blame_backend();
    for (const auto& [tensor, margin] : outcome.values.margins)
      result_.values.margins[tensor] = margin;
  }

  bool passes(const Spec& changed) const {
    try {
      const Compiled own = compile(changed);
      if (find_fault_in_calls(own) || !own.misfits.empty() || !own.forbidden_calls.empty())
        return false;
      return (!needs_float64_run(changed, own) ||
              passes_on_simulator(changed, compile(changed, {.widens = true}), false)) &&
             passes_on_simulator(changed, own, true);
    } catch (const InputError&) {
      return false;
    } catch (const Unavailable&) {
      return false;
    }
  }

  void suggest_fix() {
    try_fixes(
        spec_, compiled_.written_calls, affordable_tries(compiled_.mesh, spec_.training_steps()),
        [&](const Spec& changed) { return passes(changed); }, result_.verdict.findings[0]);
  }

  void give_verdict() {
    result_.verdict.status = result_.verdict.findings.empty() ? Status::pass : Status::fail;
    if (doubt_ && result_.verdict.findings.empty()) {
      result_.verdict.status = Status::inconclusive;
      result_.verdict.error = InputError(*doubt_);
      return;
    }
    if (doubt_) result_.verdict.notes.push_back(*doubt_);
    const std::optional<ExpectedFailure>& fails = spec_.expect.fails;
    if (!fails || is_backend_at_fault_) return;
    result_.verdict.failed_as_expected = is_expected_failure(*fails, result_.verdict.findings);
    const bool needs_values =
        fails->kind == FindingKind::value || fails->kind == FindingKind::replica;
    if (result_.verdict.failed_as_expected) {
      result_.verdict.status = Status::pass;
    } else if (result_.verdict.findings.empty() && needs_values && !options_.runs) {
      result_.verdict.notes.push_back(
          text("`expect.fails` is a {} finding, which only `run` can check", fails->kind));
    } else if (result_.verdict.findings.empty()) {
      result_.verdict.status = Status::fail;
      result_.verdict.findings.push_back(
          {fails->kind,
           text("the spec should fail with a {} finding, but nothing is wrong", fails->kind),
           fails->location});
    } else {
      result_.verdict.notes.push_back(text(
          "{}: the first finding is not the one that `expect.fails` describes", fails->location));
    }
  }

  const Spec& spec_;
  const CheckOptions& options_;
  Result& result_;
  Backend& backend_;
  Compiled compiled_;
  std::optional<Saver> saver_;
  std::optional<Recorder> recorder_;
  std::optional<NarrowedReference> narrowed_;
  int64_t steps_reached_ = 1;  // By the mesh: those that it has ended, and the next.
  std::optional<std::string> doubt_;
  bool is_backend_at_fault_ = false;
  bool has_tried_fixes_ = false;
};

}  // namespace

Result result_of_exception(Result so_far) {
  so_far.verdict.status = Status::inconclusive;
  try {
    throw;
  } catch (const InputError& error) {
    so_far.verdict.status = Status::error;
    so_far.verdict.error = error;
  } catch (const Unavailable& error) {
    so_far.verdict.error = InputError(error.what());
  } catch (const std::bad_alloc&) {
    so_far.verdict.error = InputError("the machine ran out of memory",
                                      "use `shardcheck plan`, or shrink the model with --set");
  } catch (const std::exception& error) {
    so_far.verdict.error =
        InputError(text("internal error: {}", error.what()),
                   "this is a bug in shardcheck: please report it with the spec");
  }
  return so_far;
}

Result blank_result(const std::string& path, const Settings& settings) {
  Result result{path};
  for (const Setting& setting : settings)
    result.settings.emplace_back(setting.key, to_string(setting.value));
  return result;
}

Result check_document(const Yaml& document, const std::string& path, const Settings& settings,
                      const CheckOptions& options) {
  const Stopwatch stopwatch;
  Result result = blank_result(path, settings);
  if (options.backend) result.backend = options.backend->name();
  try {
    std::optional<Spec> spec;
    std::optional<SpecCheck> check;
    std::exception_ptr bad_spec;
    try {
      result.mesh = spec.emplace(read_spec(with_settings(document, settings))).mesh;
      check.emplace(*spec, options, result);
    } catch (const std::exception&) {
      bad_spec = std::current_exception();
    }
    // An earlier run's record must not pass for this one's, even if the spec is bad. It is cleared
    // only now, when the files that the spec loads are known.
    if (!options.record_path.empty()) clear_record(options.record_path);
    if (bad_spec) std::rethrow_exception(bad_spec);
    check->run();
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace shardcheck
