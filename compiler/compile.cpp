#include "compiler/compile.hpp"

#include <algorithm>

#include "compiler/eval/functions.hpp"
#include "compiler/ops/graph_printer.hpp"
#include "compiler/partition/buckets.hpp"
#include "compiler/schedule/fused_steps.hpp"
#include "compiler/schedule/lower.hpp"
#include "compiler/schedule/weight_gradients.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/ops/flops.hpp"

namespace shardcheck {
namespace {

MeshProgram on_one_device(const Graph& graph, const Mesh& mesh,
                          const std::vector<int>& body_of_microbatch) {
  const PartitionOptions options{mesh, -1, int(body_of_microbatch.size())};
  const Timetable timetable = lay_out({}, options.microbatches, true);
  return lower(partition(graph, options), options, {graph, timetable, body_of_microbatch});
}

int streams_in_force(const Spec& spec, const SpmdProgram& program,
                     std::vector<std::string>& notes) {
  if (spec.runtime.streams == 1) return 1;
  const bool communicates =
      std::ranges::any_of(program.instructions, [&](const SpmdInstruction& instruction) {
        return instruction.call() &&
               traits_of(program.origins[instruction.origin].op).needs_one_stream;
      });
  if (!communicates && spec.runtime.sync_batch_norm != true) return spec.runtime.streams;
  notes.push_back(
      text("synchronised batch norm forces 1 stream, not the {} asked for", spec.runtime.streams));
  return 1;
}

DType coarsest_type(const MeshProgram& programs, DType so_far) {
  for (const Program& program : programs.distinct) {
    for (const Register& reg : program.registers) {
      if (epsilon(reg.type.dtype) > epsilon(so_far)) so_far = reg.type.dtype;
    }
  }
  return so_far;
}

std::map<DType, double> flops_by_type(const Graph& graph) {
  std::map<DType, double> flops;
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.as<Op>() || !is_product(*node.as<Op>())) continue;
    const TensorType& left = graph[node.operands[0]].type;
    flops[left.dtype] += flops_of(*node.as<Op>(), left.shape, node.type.shape) *
                         graph.origins()[node.origin].share_of_scores.value_or(1);
  }
  return flops;
}

void note_sizes_from_data(const Spec& spec, bool for_running, Compiled& compiled) {
  std::vector<std::string> steps;
  for (const Program& program : compiled.mesh.distinct) {
    for (const Instruction& instruction : program.instructions) {
      const Call* call = instruction.call();
      if (!call || !call->planned_rows) continue;
      if (call->written) compiled.has_written_sizes_from_data = true;
      std::string step = with_numbers_as_stars(compiled.mesh.origins[instruction.origin].serves);
      if (std::ranges::count(steps, step) == 0) steps.push_back(std::move(step));
    }
  }
  if (for_running || steps.empty()) return;
  compiled.notes.push_back(
      text("`plan` could not match the sizes of the all_to_all calls for {}, as they come from "
           "data; `run` does. "
           "The fullest rank is taken to get {} times the mean (`runtime.imbalance`)",
           some_of(steps), spec.runtime.imbalance));
}

void add_mesh_program(const Spec& spec, Expansion& expansion, const CompileOptions& how,
                      Compiled& compiled) {
  const Graph& graph = *expansion.graph;
  const Pipeline pipeline = spec.pipeline.value_or(Pipeline{});
  const bool has_stages = spec.pipeline && spec.mesh.size(pipeline.axis) > 1;
  const PartitionOptions options{.mesh = spec.mesh,
                                 .stage_axis = has_stages ? pipeline.axis : -1,
                                 .microbatches = expansion.microbatches(),
                                 .manual_axes = spec.runtime.manual,
                                 .layout = pipeline.layout,
                                 .imbalance = spec.runtime.imbalance,
                                 .has_room_for_any_routing = how.for_running};
  const int64_t nodes_in_a_section = graph.size() / int(graph.sections().size());
  if ((int64_t(options.stage_count()) * pipeline.chunks + nodes_in_a_section) *
          options.microbatches >
      limits::scheduled_instructions) {
    throw Unavailable(
        text("the schedule has over {} instructions", limits::scheduled_instructions));
  }
  SpmdProgram program = partition(graph, options);
  fill_buckets(program, spec.sharding.bucket_bytes);
  for (const std::string& warning : program.warnings) {
    if (std::ranges::count(compiled.notes, warning) == 0) compiled.notes.push_back(warning);
  }
  const int streams = streams_in_force(spec, program, compiled.notes);
  compiled.timetable = lay_out(pipeline, how.first_microbatch_only ? 1 : options.microbatches,
                               spec.train.has_value());
  if (has_stages && pipeline.written.lists_transfers)
    compiled.notes.emplace_back(
        "the schedule's SEND and RECV actions are not checked: only the order of its passes is");
  compiled.differs_from_plan =
      how.for_running && std::ranges::any_of(program.values, [](const SpmdValue& value) {
        return std::ranges::any_of(value.cuts, is_routed);
      });
  std::vector<bool> is_weight_gradient;
  if (compiled.timetable.splits_backward())
    is_weight_gradient = find_weight_gradients(program, graph);
  compiled.dependence = Dependence(graph, std::move(program.node_of_probe));
  compiled.forbidden_calls = std::move(program.forbidden_calls);
  compiled.mesh = lower(std::move(program), options,
                        {.graph = graph,
                         .timetable = compiled.timetable,
                         .body_of_microbatch = expansion.body_of_microbatch,
                         .streams = streams,
                         .is_weight_gradient = std::move(is_weight_gradient)});
  note_sizes_from_data(spec, how.for_running, compiled);
  if (spec.train && !spec.train->fused.empty()) fuse_steps(compiled.mesh, Plan(spec, spec.mesh));
}

// A spec is expanded up to three times. The graphs of one device come first, as they tell the
// mesh's blocks what shapes to give.
struct Expansions {
  Expansions(const Spec& spec, const CompileOptions& options)
      : data(spec, origins, options.widens),
        full_batch(expand_spec(spec,
                               {.widens = options.widens, .opened_block = options.opened_block},
                               data, origins)) {
    const bool has_microbatches = spec.train && spec.train->microbatches > 1;
    const bool reference_has_them = has_microbatches && spec.train->reference_has_microbatches;
    ExpandOptions how{
        .with_microbatches = true, .widens = options.widens, .full_batch = &full_batch};
    try {
      if (has_microbatches) in_microbatches = expand_spec(spec, how, data, origins);
    } catch (const InputError&) {
      // Otherwise it only tells blocks their shapes, and a `reference` need not suit a microbatch.
      if (reference_has_them) throw;
    }
    if (reference_has_them) reference = &in_microbatches.value();
    how.on_mesh = true;
    how.shapes = !has_microbatches ? &full_batch : in_microbatches ? &*in_microbatches : nullptr;
    how.opened_block = options.opened_block;
    on_mesh = expand_spec(spec, how, data, origins);
  }

  Origins origins;
  DataBuilder data;
  Expansion full_batch;
  std::optional<Expansion> in_microbatches;
  Expansion on_mesh;
  const Expansion* reference = &full_batch;
};

}  // namespace

std::string graph_text(const Spec& spec) {
  return to_string(*Expansions(spec, {}).on_mesh.graph, spec.mesh);
}

Compiled compile(const Spec& spec, const CompileOptions& options) {
  Expansions expansions(spec, options);
  Expansion& on_mesh = expansions.on_mesh;
  DataBuilder& data = expansions.data;

  Compiled compiled;
  compiled.notes = spec.expect.notes;
  compiled.notes.insert(compiled.notes.end(), on_mesh.notes.begin(), on_mesh.notes.end());
  add_mesh_program(spec, on_mesh, options, compiled);
  compiled.coarsest_type =
      coarsest_type(compiled.mesh, options.widens ? DType::float64 : spec.dtype);
  if (options.for_running) {
    const Expansion& reference = *expansions.reference;
    compiled.reference =
        on_one_device(*reference.graph, reference.mesh, reference.body_of_microbatch);
    compiled.initial_data = on_one_device(data.initial_graph(), reference.mesh, {0});
    compiled.input_data = on_one_device(data.input_graph(), reference.mesh, {0});
    compiled.coarsest_type = coarsest_type(compiled.reference, compiled.coarsest_type);
  }
  compiled.sources = data.sources();
  compiled.plain_steps = expansions.full_batch.plain_steps;
  compiled.data_placements = std::move(on_mesh.data_placements);
  compiled.parameter_count = on_mesh.parameter_count;
  compiled.model_flops = flops_by_type(*expansions.full_batch.graph);
  compiled.inner_steps = std::move(on_mesh.blocks.inner_steps);
  compiled.written_calls = std::move(on_mesh.blocks.written_calls);
  compiled.misfits = std::move(on_mesh.blocks.misfits);
  compiled.error_after_call = std::move(on_mesh.blocks.error_after_call);
  return compiled;
}

}  // namespace shardcheck
