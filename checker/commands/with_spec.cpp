// Holds a record against a spec's reference and plan: finds what each of its tensors should be,
// and puts the two before the judge.
#include <algorithm>
#include <cmath>

#include "checker/calls/plan_faults.hpp"
#include "checker/commands/sides.hpp"
#include "checker/values/judge.hpp"
#include "checker/values/memory_guard.hpp"
#include "checker/values/recorder.hpp"
#include "checker/values/row_sorter.hpp"
#include "core/base/platform/host_memory.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

const Probe* probe_with_id(const MeshProgram& program, TensorId id) {
  id.microbatch.reset();
  const auto found = std::ranges::find(program.probes, id, &Probe::id);
  return found == program.probes.end() ? nullptr : &*found;
}

class SpecMatching {
 public:
  SpecMatching(const Spec& spec, const Side& side, const CompareOptions& options,
               Coverage& coverage, Result& result)
      : spec_(spec),
        side_(side),
        options_(options),
        coverage_(coverage),
        result_(result),
        held_(recorded_tensors(side.record)),
        compiled_(compile(spec, {.for_running = !held_.empty()})),
        findings_(result, false) {}

  void run() {
    if (const std::optional<Finding> stall = find_fault_in_calls(compiled_))
      return result_.verdict.findings.push_back(*stall);
    if (!held_.empty()) compare_tensors();
    if (!side_.is_plain) compare_calls(compiled_.mesh, side_, coverage_, result_);
  }

 private:
  std::optional<size_t> source_of(const RecordedTensor& held) const {
    const auto found =
        std::ranges::find(compiled_.sources, with_variant(held.first->id), &DataSource::name);
    if (found == compiled_.sources.end() || held.first->id.microbatch) return std::nullopt;
    return found - compiled_.sources.begin();
  }

  const Probe* probe_of(const RecordedTensor& held) const {
    const Probe* probe = probe_with_id(compiled_.reference, held.id());
    return probe ? probe : probe_with_id(compiled_.mesh, held.id());
  }

  // Whether it is what the job started from, rather than what it computed.
  bool is_data(const RecordedTensor& held) const {
    const std::optional<size_t> source = source_of(held);
    return source && (compiled_.sources[*source].is_input || held.step_of_use() == 0);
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
      result_.verdict.notes.push_back(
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
    const DType coarsest = coarsest_type(held_, compiled_.coarsest_type);
    if (coarsest != compiled_.coarsest_type) {
      result_.verdict.notes.push_back(
          text("{0} is in {1}: with --set dtype={1}, the spec rounds alike", side_.name, coarsest));
    }
    std::map<int, std::vector<const RecordedTensor*>> by_step;
    for (const RecordedTensor& held : held_) by_step[step_of(held)].push_back(&held);
    DataFeed feed(compiled_, simulator, simulator.device());
    feed.replace(given_data());
    NudgedRuns runs(compiled_, simulator, feed);
    Judge judge({.coarsest = coarsest,
                 .nudged_runs = &runs,
                 .largest_gradients = largest_gradients(held_),
                 .expect = &spec_.expect,
                 .atol = options_.atol,
                 .rtol = options_.rtol});
    const std::unique_ptr<Run> reference = simulator.start(compiled_.reference);
    const std::unique_ptr<Run> mesh = simulates_mesh ? simulator.start(compiled_.mesh) : nullptr;
    for (int step = 0; step <= by_step.rbegin()->first && result_.verdict.findings.empty();
         ++step) {
      Data data(feed.next());
      for (size_t i = 0; step == 0 && i < compiled_.sources.size(); ++i)
        judge.note_initial(compiled_.sources[i].name, data.sources()[i]);
      Collector collector(compiled_.reference);
      reference->step(data, collector);
      const WholeTensors in_microbatches = mesh ? simulate_step(*mesh, data) : WholeTensors{};
      std::vector<const RecordedTensor*> compared;
      std::vector<Ruling> rulings;
      for (const RecordedTensor* held : by_step[step]) {
        if (auto comparison = comparison_of(*held, data, collector.tensors, in_microbatches)) {
          compared.push_back(held);
          rulings.push_back(judge.rule(std::move(*comparison)));
        }
      }
      judge.reconsider(rulings, step);
      add_in_order(compared, rulings, judge, step);
    }
    coverage_.tensors = findings_.compared();
  }

  // What the job started from comes first, and then the rest as the spec computes them.
  void add_in_order(const std::vector<const RecordedTensor*>& compared,
                    std::vector<Ruling>& rulings, Judge& judge, int step) {
    std::vector<std::tuple<int64_t, size_t, const Probe*>> places;
    for (size_t i = 0; i < compared.size(); ++i) {
      const Probe* probe = probe_of(*compared[i]);
      places.emplace_back(is_data(*compared[i]) || !probe ? INT64_MIN : recorded_order(*probe), i,
                          probe);
    }
    std::ranges::sort(places);
    for (const auto& [order, i, probe] : places) {
      judge.review(rulings[i], step);
      coverage_.note_doubt(rulings[i], step);
      findings_.add(*compared[i], rulings[i], probe);
    }
  }

  // The step's tensors of single microbatches.
  WholeTensors simulate_step(Run& mesh, Data& data) const {
    Recorder recorder(compiled_.mesh);
    recorder.begin_step({}, {});
    RowSorter sorter(compiled_.mesh, recorder);
    mesh.step(data, sorter);
    WholeTensors tensors;
    for (const RecordedTensor& held : recorded_tensors(recorder.record())) {
      if (held.first->id.microbatch) tensors[held.id()] = held.assembled();
    }
    return tensors;
  }

  Tensor expected_for(const RecordedTensor& held, const Probe* probe, const Data& data,
                      const WholeTensors& reference, const WholeTensors& in_microbatches) const {
    if (held.id().microbatch) {
      const auto found = in_microbatches.find(held.id());
      return found == in_microbatches.end() ? Tensor() : found->second;
    }
    // State that a hand-written update keeps has no counterpart on one device.
    if (probe && probe->part == Probe::Part::unknown) return {};
    if (const auto found = reference.find(held.id()); found != reference.end()) {
      const bool is_initial =
          probe && probe->role == Probe::Role::updated && held.step_of_use() == 0;
      return is_initial ? Tensor() : found->second;
    }
    // A param that the spec never updates, and a gradient that nothing reaches.
    if (const std::optional<size_t> source = source_of(held)) return data.sources()[*source];
    return probe && probe->is_gradient() && !probe->per_microbatch ? constant_tensor(probe->type, 0)
                                                                   : Tensor();
  }

  std::optional<Comparison> comparison_of(const RecordedTensor& held, const Data& data,
                                          const WholeTensors& reference,
                                          const WholeTensors& in_microbatches) {
    const Probe* probe = probe_of(held);
    const Tensor expected =
        is_data(held) ? Tensor() : expected_for(held, probe, data, reference, in_microbatches);
    if (!expected && !is_data(held)) {
      coverage_.leave_out(
          with_variant(held.id()),
          probe ? "the reference has no counterpart" : "the spec has no such tensors",
          !probe && !held.is_optional());
    }
    std::optional<Comparison> comparison = compare_recorded(held, expected);
    if (!comparison || !held.is_whole) {
      coverage_.leave_out(to_string(held.id()), "the pieces that are here do not make a whole",
                          !side_.record.partial && (expected || !held.is_optional()));
    }
    if (!comparison || !probe) return comparison;
    if (held.own_precision)
      comparison->precision = coarser(held.known_precision(), compiled_.coarsest_type);
    comparison->has_finer_side = !is_half(compiled_.coarsest_type);
    comparison->is_of_updated_param = expected && probe->role == Probe::Role::updated;
    comparison->reference_id = probe->reference_id(comparison->microbatch);
    if (const auto whole = reference.find(comparison->reference_id); whole != reference.end()) {
      comparison->whole_expected = whole->second;
      // A microbatch is held to the rounding of the whole batch's tensor.
      double& size = comparison->distance.magnitude;
      if (held.id().microbatch) size = worse(size, magnitude(whole->second));
    }
    return comparison;
  }

  const Spec& spec_;
  const Side& side_;
  const CompareOptions& options_;
  Coverage& coverage_;
  Result& result_;
  std::vector<RecordedTensor> held_;
  Compiled compiled_;
  RecordFindings findings_;
};

}  // namespace

void compare_with_spec(const Spec& spec, const Side& second, const CompareOptions& options,
                       Coverage& coverage, Result& result) {
  SpecMatching(spec, second, options, coverage, result).run();
}

}  // namespace shardcheck
