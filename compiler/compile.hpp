#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/dependence.hpp"
#include "compiler/expand/expansion.hpp"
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
  DType coarsest_type = DType::float64;  ///< Of all floating tensors.

  std::vector<Definition> inner_steps;
  WrittenCalls written_calls;
  std::vector<Defect> defects;
  std::vector<Finding> forbidden_calls;
  std::optional<InputError> error_after_call;
  std::vector<std::string> notes;
};

struct CompileOptions {
  bool widens = false;            ///< Everything is float64, on data rounded to the spec's types.
  bool for_running = true;        ///< Otherwise only `mesh` is made.
  std::string opened_block = {};  ///< See ExpandOptions.
};

Compiled compile(const Spec& spec, const CompileOptions& options = {});

}  // namespace shardcheck
