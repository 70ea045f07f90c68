#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/dependence.hpp"
#include "compiler/expand/expansion.hpp"
#include "compiler/partition/spmd.hpp"
#include "compiler/read/read_spec.hpp"
#include "compiler/schedule/schedule.hpp"

namespace shardcheck {

/// Everything that a spec compiles to.
struct Compiled {
  std::vector<DataSource> sources;
  MeshProgram initial_data;  ///< Each probe's `source` is its number in `sources`.
  MeshProgram input_data;
  MeshProgram reference;
  MeshProgram mesh;

  Timetable timetable;
  Dependence dependence;  ///< Of the mesh's probes.
  std::map<std::string, Object> plain_steps;
  std::map<std::string, Placement> data_placements;
  int64_t parameter_count = 0;
  /// Of a training step's products, by their type, as one device would compute them.
  std::map<DType, double> model_flops;
  DType coarsest_type = DType::float64;  ///< Of all floating tensors.

  /// The mesh has buffers for as many rows of a `dispatch` as could ever come. A plan has only
  /// those that it expects, so it must be compiled apart.
  bool differs_from_plan = false;
  bool has_written_sizes_from_data = false;  ///< Only a run shows whether they match.

  std::vector<Definition> inner_steps;
  WrittenCalls written_calls;
  std::vector<ShapeMisfit> misfits;
  std::vector<ForbiddenCall> forbidden_calls;
  std::optional<InputError> error_after_call;
  std::vector<std::string> notes;
};

struct CompileOptions {
  bool widens = false;            ///< Everything is float64, on data rounded to the spec's types.
  bool for_running = true;        ///< Otherwise only `mesh` is made, as a plan.
  std::string opened_block = {};  ///< See ExpandOptions.
  /// The mesh runs only its first microbatch, which is enough to see what each one costs.
  bool first_microbatch_only = false;
};

/// Turns a spec into programs: `reference` for one device, and `mesh` for the spec's ranks. Both
/// start from the same `sources`, and observe each named tensor through probes of the same id. It
/// runs nothing and judges nothing. A bad spec throws InputError, and one too large to schedule
/// Unavailable; a plan that is only wrong still compiles, with its `misfits` and `forbidden_calls`.
///
/// For `y: x @ w` with the rows of `w` cut over tp, the reference feeds `x` and `w`, multiplies and
/// observes `y`. Each rank feeds its rows of `w`, takes its columns of `x`, multiplies, and
/// observes its share, whose probe says {tp: partial(sum)}.
Compiled compile(const Spec& spec, const CompileOptions& options = {});

/// The graph that `compile` partitions for the mesh, as text. For the programs, see
/// core/program/printer.hpp.
std::string graph_text(const Spec& spec);

}  // namespace shardcheck
