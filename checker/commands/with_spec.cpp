// Holds a record against a spec's reference and plan.
#include <algorithm>
#include <cmath>

#include "checker/commands/check.hpp"
#include "checker/commands/sides.hpp"
#include "checker/values/expected_values.hpp"
#include "checker/values/memory_guard.hpp"
#include "checker/values/recorder.hpp"
#include "checker/values/rounding.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

const Probe* probe_with_key(const MeshProgram& program, const std::string& key) {
  const auto found = std::ranges::find(program.probes, key, &Probe::key);
  return found == program.probes.end() ? nullptr : &*found;
}

class SpecPair {
 public:
  SpecPair(const Spec& spec, const Side& side, const CompareOptions& options, Coverage& coverage,
           Result& result)
      : spec_(spec),
        side_(side),
        options_(options),
        coverage_(coverage),
        result_(result),
        held_(recorded_tensors(side.record)),
        compiled_(compile(spec, {false, !held_.empty()})),
        log_(result, false) {}

  void run() {
    if (const std::optional<Finding> stall = find_stall(compiled_))
      return result_.findings.push_back(*stall);
    if (!held_.empty()) compare_tensors();
    if (!side_.is_plain) compare_calls();
  }

 private:
  // A trial, with the key of the reference's tensor by which its rounding is measured.
  struct Suspect {
    TensorTrial trial;
    const Probe* probe;
    std::string key;
    double given = HUGE_VAL;
    int64_t order = 0;
  };

  std::optional<size_t> source_of(const RecordedTensor& held) const {
    const auto found = std::ranges::find(compiled_.sources, held.first->key(), &DataSource::name);
    if (found == compiled_.sources.end() || held.first->microbatch) return std::nullopt;
    return found - compiled_.sources.begin();
  }

  const Probe* probe_of(const RecordedTensor& held) const {
    const Probe* probe = probe_with_key(compiled_.reference, held.first->key());
    return probe ? probe : probe_with_key(compiled_.mesh, held.first->key());
  }

  // Whether it is what the job started from, rather than what it computed.
  bool is_data(const RecordedTensor& held) const {
    const std::optional<size_t> source = source_of(held);
    return source && (compiled_.sources[*source].is_input || std::get<0>(held.id()) == 0);
  }

  // A param at the start of a step is what the step before has made.
  int step_of(const RecordedTensor& held) const {
    if (is_data(held) || held.first->updated) return held.first->step;
    const Probe* probe = probe_of(held);
    const bool is_state = probe && probe->role == Probe::Role::updated;
    return is_state ? std::max(held.first->step - 1, 0) : held.first->step;
  }

  DataFeed::Given given_data() {
    DataFeed::Given given;
    for (const RecordedTensor& held : held_) {
      const Tensor whole = is_data(held) ? held.assembled() : Tensor();
      if (!whole) continue;
      const size_t index = source_of(held).value();
      const DataSource& source = compiled_.sources[index];
      if (whole.shape() != source.type.shape) {
        throw InputError(source.location,
                         text("`{}` has the shape {} here, but {} in {}", source.name,
                              source.type.shape, whole.shape(), side_.name));
      }
      given[{held.first->step, index}] = dense_as(whole, source.type.dtype);
    }
    std::vector<std::string> own;
    for (size_t i = 0; i < compiled_.sources.size(); ++i) {
      if (!given.contains({0, i})) own.push_back(compiled_.sources[i].name);
    }
    if (!own.empty()) {
      result_.notes.push_back(
          text("{} lacks {} of the spec, such as `{}`, so the spec's own are used", side_.name,
               counted(int64_t(own.size()), "input or param"), own[0]));
    }
    return given;
  }

  void compare_tensors() {
    Simulator& simulator = options_.simulator;
    // The reference has no microbatches, so there the simulated mesh stands in for it.
    const bool simulates_mesh =
        side_.record.mesh == spec_.mesh && microbatch_count(held_) == compiled_.mesh.microbatches;
    require_memory(compiled_, simulator, simulates_mesh, double(available_host_memory()));
    coarsest_ = coarsest_type(held_, compiled_.coarsest_type);
    if (coarsest_ != compiled_.coarsest_type) {
      result_.notes.push_back(text("{0} is in {1}: with --set dtype={1}, the spec rounds alike",
                                   side_.name, coarsest_));
    }
    std::map<int, std::vector<const RecordedTensor*>> by_step;
    for (const RecordedTensor& held : held_) by_step[step_of(held)].push_back(&held);
    DataFeed feed(compiled_, simulator, simulator.device());
    feed.replace(given_data());
    NudgedRuns runs(compiled_, simulator, feed);
    const std::unique_ptr<Run> reference = simulator.start(compiled_.reference);
    const std::unique_ptr<Run> mesh = simulates_mesh ? simulator.start(compiled_.mesh) : nullptr;
    for (int step = 0; step <= by_step.rbegin()->first && result_.findings.empty(); ++step) {
      Data data(feed.next());
      Collector collector(compiled_.reference);
      reference->step(data, collector);
      const std::map<TensorId, Tensor> in_microbatches =
          mesh ? simulate_step(*mesh, data) : std::map<TensorId, Tensor>{};
      std::vector<Suspect> suspects;
      for (const RecordedTensor* held : by_step[step])
        add_suspect(*held, data, collector.tensors, in_microbatches, suspects);
      widen_bounds(suspects, runs, collector.tensors, step);
      std::ranges::stable_sort(suspects, {}, [](const Suspect& one) { return one.order; });
      for (Suspect& suspect : suspects) {
        suspect.trial.bound = std::min(suspect.trial.bound, suspect.given);
        log_.add(suspect.trial, suspect.probe);
      }
    }
    coverage_.tensors = log_.compared();
  }

  // The step's tensors of single microbatches, all under step 0.
  std::map<TensorId, Tensor> simulate_step(Run& mesh, Data& data) const {
    Recorder recorder(compiled_.mesh);
    recorder.begin_step({}, {});
    mesh.step(data, recorder);
    std::map<TensorId, Tensor> tensors;
    for (const RecordedTensor& held : recorded_tensors(recorder.record())) {
      if (held.first->microbatch) tensors[held.id()] = held.assembled();
    }
    return tensors;
  }

  Tensor expected_for(const RecordedTensor& held, const Probe* probe, const Data& data,
                      const WholeTensors& reference,
                      const std::map<TensorId, Tensor>& in_microbatches) const {
    const std::string key = held.first->key();
    if (const std::optional<int> microbatch = held.first->microbatch) {
      const auto found = in_microbatches.find({0, key, *microbatch});
      return found == in_microbatches.end() ? Tensor() : found->second;
    }
    // State that a hand-written update keeps has no counterpart on one device.
    if (probe && probe->part == Probe::Part::unknown) return {};
    if (const auto found = reference.find(key); found != reference.end()) {
      const bool is_initial =
          probe && probe->role == Probe::Role::updated && std::get<0>(held.id()) == 0;
      return is_initial ? Tensor() : found->second;
    }
    // A param that the spec never updates, and a gradient that nothing reaches.
    if (const std::optional<size_t> source = source_of(held)) return data.sources()[*source];
    return probe && probe->is_gradient() && !probe->per_microbatch ? constant_tensor(probe->type, 0)
                                                                   : Tensor();
  }

  void add_suspect(const RecordedTensor& held, const Data& data, const WholeTensors& reference,
                   const std::map<TensorId, Tensor>& in_microbatches,
                   std::vector<Suspect>& suspects) {
    const Probe* probe = probe_of(held);
    const Tensor expected =
        is_data(held) ? Tensor() : expected_for(held, probe, data, reference, in_microbatches);
    if (!expected && !is_data(held)) {
      const bool is_known = probe != nullptr;
      coverage_.leave_out(
          held.first->key(),
          is_known ? "the reference has no counterpart" : "the spec has no such tensors",
          !is_known && !held.is_optional());
    }
    const std::string key =
        probe ? key_of(*probe, held.first->microbatch.value_or(0)) : held.first->key();
    Suspect suspect{TensorTrial(held, expected), probe, key};
    TensorTrial& trial = suspect.trial;
    if (!trial.is_measured() || !held.is_whole) {
      coverage_.leave_out(held.probe.name, "the pieces that are here do not make a whole",
                          !side_.record.partial && (expected || !held.is_optional()));
    }
    if (!trial.is_measured()) return;
    suspect.order = is_data(held) || !probe ? INT64_MIN : recorded_order(*probe);
    const auto whole = reference.find(key);
    const double size = held.first->microbatch && whole != reference.end()
                            ? worse(trial.magnitude(), magnitude(whole->second))
                            : trial.magnitude();
    trial.bound = is_floating(held.probe.type.dtype) ? rounding_floor(coarsest_) * size : 0;
    trial.bound = std::max(trial.bound, held.rounding);
    const Tolerance* which = nullptr;
    const std::optional<double> given = given_bound(options_, size);
    suspect.given = given.value_or(tightest_tolerance(spec_.expect, held.probe.name, size, which));
    if (given || spec_.expect.plain_tolerance) trial.bound = HUGE_VAL;
    suspects.push_back(std::move(suspect));
  }

  static void widen_bounds(std::vector<Suspect>& suspects, NudgedRuns& runs,
                           const WholeTensors& reference, int step) {
    const auto may_be_rounding = [](const Suspect& suspect) {
      return !suspect.trial.holds() && std::isfinite(suspect.trial.error());
    };
    for (int sample = 0;
         sample < runs.most_samples() && std::ranges::any_of(suspects, may_be_rounding); ++sample) {
      const WholeTensors nudged = runs.tensors(sample, step);
      for (Suspect& suspect : suspects) {
        const auto moved = nudged.find(suspect.key);
        if (moved == nudged.end()) continue;
        const double movement = distance(moved->second, reference.at(suspect.key)).error;
        if (std::isfinite(movement))
          suspect.trial.bound = std::max(suspect.trial.bound, NudgedRuns::margin * movement);
      }
    }
  }

  void compare_calls() {
    const Record& record = side_.record;
    if (!record.has_calls) return;
    if (record.mesh.rank_count() != spec_.mesh.rank_count()) {
      return coverage_.leave_out(
          "the calls",
          text("the spec's mesh has {}, and the record {}",
               counted(spec_.mesh.rank_count(), "rank"), record.mesh.rank_count()),
          false);
    }
    CallLogger logger(compiled_.mesh);
    CallComparison calls("the plan", side_.name, true);
    for (const auto& [rank, own] : record.ranks) {
      std::vector<RecordedCall> planned;
      for (int step = 0; step < record.steps(); ++step)
        std::ranges::move(logger.planned(rank, step), std::back_inserter(planned));
      if (!calls_of_steps(own, set_up_step, 0).empty())
        coverage_.leave_out("the calls before the first step", "a plan has none", false);
      calls.add_rank(rank, planned, calls_of_steps(own, 0, record.steps()), !own.ended);
    }
    coverage_.has_compared_calls = true;
    coverage_.calls = calls.calls_compared();
    if (std::optional<Finding> finding = calls.finding())
      result_.findings.push_back(std::move(*finding));
  }

  const Spec& spec_;
  const Side& side_;
  const CompareOptions& options_;
  Coverage& coverage_;
  Result& result_;
  std::vector<RecordedTensor> held_;
  Compiled compiled_;
  TrialLog log_;
  DType coarsest_ = DType::float64;
};

}  // namespace

void compare_with_spec(const Spec& spec, const Side& second, const CompareOptions& options,
                       Coverage& coverage, Result& result) {
  SpecPair(spec, second, options, coverage, result).run();
}

}  // namespace shardcheck
