#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/eval/written_call.hpp"
#include "compiler/expand/data_builder.hpp"
#include "core/base/error.hpp"
#include "core/base/finding.hpp"

namespace shardcheck {

/// Pieces that do not fit a block's claim. It is known without running.
struct Defect {
  Finding finding;
  TensorId probe;
  int64_t order = 0;
};

/// A spec as one graph, with its backward pass and update.
struct Expansion {
  std::unique_ptr<Graph> graph;
  Mesh mesh;
  std::vector<int> body_of_microbatch = {};

  std::vector<std::map<std::string, Shape>> step_shapes =
      {};  ///< Outside the bodies, then of each.
  std::map<std::string, int> node_of_step = {};
  std::map<uint64_t, int> node_of_dropout = {};
  std::map<std::string, Object> plain_steps = {};
  std::map<std::string, Placement> data_placements =
      {};  ///< Of inputs and params, as `place` has them.
  int64_t parameter_count = 0;

  std::vector<Definition> inner_steps = {};
  WrittenCalls written_calls = {};
  std::vector<Defect> defects = {};

  /// A block's code failed on some rank, after a call. If that call is a mismatch, it is the cause.
  std::optional<InputError> error_after_call = {};

  int microbatches() const { return int(body_of_microbatch.size()); }
};

struct ExpandOptions {
  bool on_mesh = false;
  bool with_microbatches = false;
  bool widens = false;  ///< Everything is float64, and floating casts do nothing.

  const Expansion* whole_batch = nullptr;  ///< Needed with microbatches.
  const Expansion* shapes = nullptr;       ///< On the mesh: one device, with the same microbatches.

  /// A block whose inner steps are observed too. On the mesh they are no probes, as their pieces
  /// have no placement: inner step i is reported as probe -1 - i.
  std::string opened_block = {};
};

Expansion expand_spec(const Spec& spec, const ExpandOptions& options, DataBuilder& data,
                      Origins& origins);

}  // namespace shardcheck
