#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/eval/written_call.hpp"
#include "compiler/expand/data_builder.hpp"
#include "core/base/error.hpp"

namespace shardcheck {

/// A block's value, or a gradient that it gives, whose pieces do not fit the placement claimed for
/// it. This is known without running.
struct ShapeMisfit {
  Probe probe;  ///< Of that tensor.
  Shape whole;
  Placement claim;
  std::vector<int> ranks;  ///< Those whose pieces are wrong.
  TensorType found;        ///< On the first of them, which by the claim would have `expected`.
  TensorType expected;
};

/// What reading the `local` blocks has shown, besides their code.
struct BlockNotes {
  std::vector<Definition> inner_steps = {};  ///< Of the opened block.
  WrittenCalls written_calls = {};
  std::vector<ShapeMisfit> misfits = {};

  /// A block's code failed on some rank, after a call. If that call is a mismatch, it is the cause.
  std::optional<InputError> error_after_call = {};
};

/// A spec as one graph, with its backward pass and update.
struct Expansion {
  std::unique_ptr<Graph> graph;
  Mesh mesh;
  std::vector<int> body_of_microbatch = {};

  /// Outside the bodies, then of each.
  std::vector<std::map<std::string, Shape>> step_shapes = {};
  std::map<std::string, int> node_of_step = {};
  std::map<uint64_t, int> node_of_dropout = {};
  std::map<std::string, Object> plain_steps = {};
  /// Of inputs and params, as `place` has them.
  std::map<std::string, Placement> data_placements = {};
  int64_t parameter_count = 0;
  BlockNotes blocks = {};
  std::vector<std::string> notes = {};

  int microbatches() const { return int(body_of_microbatch.size()); }
};

struct ExpandOptions {
  bool on_mesh = false;
  bool with_microbatches = false;
  bool widens = false;  ///< Everything is float64, and floating casts do nothing.

  const Expansion* full_batch = nullptr;  ///< Needed with microbatches.
  const Expansion* shapes = nullptr;      ///< On the mesh: one device, with the same microbatches.

  /// A block whose inner steps are observed too. Their probes have the role `inner_step`.
  std::string opened_block = {};
};

/// For a note: "a, b", or the first few "and 3 more".
std::string some_of(const std::vector<std::string>& names);

Expansion expand_spec(const Spec& spec, const ExpandOptions& options, DataBuilder& data,
                      Origins& origins);

}  // namespace shardcheck
