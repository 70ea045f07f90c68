#include "checker/search/sample.hpp"

#include <algorithm>
#include <numeric>

#include "checker/estimate/costs.hpp"
#include "checker/estimate/estimate.hpp"
#include "checker/estimate/overlap.hpp"
#include "checker/plan/summary.hpp"
#include "compiler/expand/plan.hpp"
#include "compiler/read/reader.hpp"
#include "compiler/schedule/orders.hpp"

namespace shardcheck {
namespace {

using Part = Sample::Part;

const CompileOptions for_sample{.for_running = false, .first_microbatch_only = true};

Mesh with_size(const Mesh& mesh, int axis, int size) {
  std::vector<std::string> names = mesh.names();
  std::vector<int> sizes;
  for (int other = 0; other < mesh.axis_count(); ++other) sizes.push_back(mesh.size(other));
  if (axis == mesh.axis_count()) {
    names.emplace_back("(stage)");
    sizes.push_back(1);
  }
  sizes[axis] = size;
  return {names, sizes};
}

// Three stages share out one layer as nothing, the layer and nothing. So the first has only what
// comes before the layers, and the last what comes after them. Gives the mesh that it had.
Mesh shorten(Spec& spec, const RepeatedLayers& layers) {
  const int axis = spec.pipeline ? spec.pipeline->axis : spec.mesh.axis_count();
  Mesh whole = spec.pipeline ? spec.mesh : with_size(spec.mesh, axis, 1);
  Step& repeat = spec.model[layers.step];
  repeat.expr.parts[1] = {.kind = Expr::Kind::integer, .integer = 1};
  spec.mesh = with_size(whole, axis, 3);
  spec.pipeline = {.axis = axis, .repeats = {{repeat}}, .layout = {0, 1, 2}};
  return whole;
}

Hardware without_overheads(Hardware hardware) {
  for (Link& link : hardware.links) link.latency = 0;
  return hardware;
}

class PartReader {
 public:
  PartReader(const Spec& spec, const Compiled& compiled, const Mesh& whole_mesh)
      : spec_(spec),
        compiled_(compiled),
        ideal_(without_overheads(*spec.hardware)),
        network_(*spec.hardware, whole_mesh),
        ideal_network_(ideal_, whole_mesh) {}

  Part of_rank(int rank) {
    Part part;
    add_time(compiled_.mesh.program(rank), part);
    const Memory memory = planned_memory(compiled_.mesh, rank);
    part.resident = memory.params + memory.optimizer;
    part.gradients = memory.grads;
    part.kept = memory.kept_for_backward;
    part.passing = std::max(memory.activations - memory.kept_for_backward, 0.0);
    part.updating = memory.peak - part.resident - part.gradients;
    return part;
  }

 private:
  bool moves_param(const Instruction& call) const {
    return compiled_.data_placements.contains(compiled_.mesh.origins[call.origin].serves);
  }

  void add_time(const Program& program, Part& part) {
    const std::vector<Cost> costs = costs_of(compiled_.mesh, program, *spec_.hardware, network_);
    const std::vector<Cost> ideal = costs_of(compiled_.mesh, program, ideal_, ideal_network_);
    bool is_in_pass = false;
    for (size_t at = program.setup_length; at < program.schedule.size(); ++at) {
      const int number = program.schedule[at].instruction;
      const Instruction& instruction = program.instructions[number];
      if (instruction.result != no_register) is_in_pass = program.is_per_microbatch(instruction);
      if (!costs[number].is_launch) continue;
      Sample::Load& load = is_in_pass ? part.pass : part.once;
      load.host += spec_.hardware->launch;
      const Call* call = instruction.call();
      if (call && is_transfer(call->kind) && !call->written) {
        part.transfers += costs[number].seconds;
      } else if (call && moves_param(instruction)) {
        // After the backward pass, there is nothing left to hide a call behind.
        const bool is_hidden = runs_beside_compute(*call, spec_.runtime.overlap) &&
                               (is_in_pass || call->stream > 0 ||
                                compiled_.mesh.origins[instruction.origin].phase == Phase::forward);
        (is_hidden ? load.beside : load.device) += costs[number].seconds;
      } else {
        load.device += costs[number].seconds;
        if (is_in_pass) part.least_pass += ideal[number].seconds;
      }
    }
  }

  const Spec& spec_;
  const Compiled& compiled_;
  Hardware ideal_;
  Network network_;
  Network ideal_network_;
};

// The stages take their chunks in rounds, and each round goes at the pace of its slowest chunk.
double pipeline_seconds(const std::vector<double>& chunks, int stages, int microbatches) {
  double slowest = 0;
  double all = 0;
  for (auto round = chunks.begin(); round != chunks.end(); round += stages) {
    slowest += *std::max_element(round, round + stages);
    all = std::accumulate(round, round + stages, all);
  }
  const double rounds = double(chunks.size()) / stages;
  const double filled = microbatches * slowest + std::max(all - slowest, 0.0) / rounds;
  // With few microbatches, the way of the first through all the chunks is what counts.
  return std::max(filled, all + (microbatches - 1) * slowest / rounds);
}

double seconds_of_load(const Sample::Load& load) {
  return std::max({load.device, load.host, load.beside});
}

}  // namespace

std::optional<RepeatedLayers> repeated_layers(const Spec& spec) {
  std::optional<RepeatedLayers> longest;
  for (size_t step = 0; step < spec.model.size(); ++step) {
    const Expr& expr = spec.model[step].expr;
    const bool may_be_cut = !spec.pipeline || spec.pipeline->shared(spec.model[step].name);
    if (expr.kind != Expr::Kind::call || expr.text != "repeat" || expr.parts.size() < 3 ||
        !may_be_cut)
      continue;
    try {
      const int64_t count = ValueReader(spec).evaluate(expr.parts[1]).integer("");
      if (count > (longest ? longest->count : 0)) longest = {step, count};
    } catch (const InputError&) {
      continue;  // Its count depends on a tensor's shape, which only the whole model knows.
    }
  }
  return longest;
}

bool can_shorten(const Spec& spec, const RepeatedLayers& layers) {
  Spec shorter = spec;
  shorten(shorter, layers);
  try {
    compile(shorter, for_sample);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void Part::add(const Part& other, double times) {
  if (times == 0) return;
  for (const auto load : {&Part::pass, &Part::once}) {
    for (const auto seconds : {&Load::device, &Load::host, &Load::beside})
      (this->*load).*seconds += times * ((other.*load).*seconds);
  }
  for (const auto sum : {&Part::least_pass, &Part::resident, &Part::gradients, &Part::kept})
    this->*sum += times * (other.*sum);
  for (const auto most : {&Part::transfers, &Part::passing, &Part::updating})
    this->*most = std::max(this->*most, other.*most);
}

Sample::Sample(Spec spec, const std::optional<RepeatedLayers>& layers)
    : hardware_(spec.hardware.value()),
      stages_(spec.pipeline ? spec.mesh.size(spec.pipeline->axis) : 1),
      microbatches_(spec.train ? spec.train->microbatches : 1),
      communicators_(int(spec.mesh.long_axes().size())) {
  for (const Limit& limit : spec.expect.max_memory)
    max_memory_ = std::min(max_memory_, limit.value);
  if (layers) layer_count_ = layers->count;
  const Mesh whole_mesh = layers ? shorten(spec, *layers) : spec.mesh;
  const Compiled compiled = compile(spec, for_sample);
  if (compiled.error_after_call) throw InputError(*compiled.error_after_call);
  if (!compiled.misfits.empty() || !compiled.forbidden_calls.empty())
    throw InputError(text("the plan has a fault on {}", whole_mesh), "`shardcheck plan` shows it");
  PartReader reader(spec, compiled, whole_mesh);
  const Axes stage_axis = spec.pipeline ? Axes{spec.pipeline->axis} : Axes{};
  for (const int rank : spec.mesh.group(0, stage_axis)) parts_.push_back(reader.of_rank(rank));
}

std::vector<Part> Sample::chunks_of(int count) const {
  std::vector<Part> chunks(count);
  if (!layer_count_) {
    for (int chunk = 0; chunk < count; ++chunk)
      chunks[chunk].add(parts_[chunk % stages_], double(stages_) / count);
    return chunks;
  }
  chunks.front().add(parts_[0], 1);
  for (int64_t layer = 0; layer < *layer_count_; ++layer)
    chunks[chunk_holding(layer, *layer_count_, count)].add(parts_[1], 1);
  chunks.back().add(parts_[2], 1);
  return chunks;
}

double Sample::peak_bytes(const std::vector<Part>& chunks, Schedule schedule, int stage) const {
  const int rounds = int(chunks.size()) / stages_;
  const int passes = rounds * microbatches_;
  const int in_flight =
      std::min(warm_up_passes(schedule, stage, stages_, rounds, microbatches_) + 1, passes);
  Part own;
  for (int round = 0; round < rounds; ++round) own.add(chunks[round * stages_ + stage], 1);
  // The passes that fill the pipeline take `stages_` microbatches through each chunk in turn.
  double kept = 0;
  for (int pass = 0; pass < in_flight; ++pass)
    kept += chunks[pass / std::min(stages_, microbatches_) % rounds * stages_ + stage].kept;
  // If no forward pass is left, each chunk's gradients take the place of its activations.
  const double held = in_flight < passes
                          ? kept + own.gradients
                          : std::max(kept, kept - own.kept / rounds + own.gradients / rounds);
  return own.resident + std::max(held + own.passing, own.gradients + own.updating);
}

RoughEstimate Sample::estimate(Schedule schedule, int chunks_per_stage) const {
  const std::vector<Part> chunks = chunks_of(stages_ * chunks_per_stage);
  std::vector<double> passes;
  std::vector<double> least_passes;
  std::vector<Part> stages(stages_);
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    passes.push_back(seconds_of_load(chunks[chunk].pass) + chunks[chunk].transfers);
    least_passes.push_back(chunks[chunk].least_pass);
    stages[chunk % stages_].add(chunks[chunk], 1);
  }
  double once = 0;
  double live = 0;
  for (int stage = 0; stage < stages_; ++stage) {
    // The backward pass of one microbatch, two thirds of its time, can hide what runs beside it.
    const Part& own = stages[stage];
    const double exposed = std::max(own.once.beside - seconds_of_load(own.pass) * 2 / 3, 0.0);
    once = std::max(once, std::max(own.once.device + exposed, own.once.host));
    live = std::max(live, peak_bytes(chunks, schedule, stage));
  }
  return {.seconds = pipeline_seconds(passes, stages_, microbatches_) + once,
          .least_seconds = pipeline_seconds(least_passes, stages_, microbatches_),
          .fullness = std::max(device_memory(hardware_, live, communicators_) / hardware_.memory,
                               live / max_memory_)};
}

}  // namespace shardcheck
