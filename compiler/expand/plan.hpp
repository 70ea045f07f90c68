#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// Where a param is, from step to step and within one.
struct ParamLayout {
  Placement stored;
  Placement in_use;     ///< As `place` has it.
  Placement in_update;  ///< As its gradient ends, and the optimizer works.
  int sharding_level = 0;
  KeepGathered keep_gathered = KeepGathered::no;
};

/// The names that a walk of the model has met, which a plan's patterns must match.
struct ModelNames {
  std::vector<std::string> tensors;  ///< Inputs, params, state and steps.
  std::vector<std::string> params;
  std::vector<std::string> steps;  ///< Of the model, with its module instances.
  int chunks_started = 0;          ///< By the steps that `pipeline.split` lists.
  bool has_split_repeat = false;
};

/// The chunk that instance `index` of a repeat of `count` falls in. Shares differ by at most one,
/// and the first and last, which also hold what comes before and after, are the smaller. `count`
/// itself gives the last chunk.
int chunk_holding(int64_t index, int64_t count, int chunks);

/// How a spec lays its model over a mesh: where each name is placed, staged, sharded and
/// recomputed. It is a value, and knows no graph. With `place: {w: {tp: shard(1)}}` and
/// `sharding: {axis: dp, level: 3}`, `param_layout` has `w` in use as {tp: shard(1)}, and stored
/// and updated as {dp: shard(0), tp: shard(1)}.
class Plan {
 public:
  /// `mesh` is the spec's, or its axes with one rank each.
  Plan(const Spec& spec, Mesh mesh);

  /// What `place` asks of a tensor; nothing if no pattern matches.
  std::optional<PlacementRequest> request(const std::string& name, int ndim) const;

  /// Of an input, a param or state, which is replicated on the axes that `place` leaves open.
  Placement data_placement(const std::string& name, const Shape& shape) const;
  ParamLayout param_layout(const std::string& name, const Shape& shape) const;

  bool is_frozen(const std::string& param) const;
  bool decays(const std::string& param) const;
  /// The entry of `train.params` for a param, and the built-in optimizer that it has. Each may be
  /// null.
  const ParamRule* rule_of(const std::string& param) const;
  const Optimizer* optimizer_of(const std::string& param) const;
  bool is_recomputed(const std::string& step) const;
  bool is_kept(const std::string& step) const;
  bool gathers_again(const std::string& step) const;
  /// Also if it is part of a module instance or a block that is.
  bool is_fused(std::string step) const;

  /// The pipeline's axis, and whether it has more than one stage.
  std::optional<int> stage_axis() const;
  bool has_stages() const { return pipeline_ && mesh_.size(pipeline_->axis) > 1; }

  /// The chunk that begins at `step`, if one does. Throws InputError unless the chunk before it is
  /// among the `chunks_started`.
  std::optional<int> chunk_started_by(const std::string& step, int chunks_started) const;

  /// The chunk of instance `index` of `count`, if `repeat` is one that the pipeline shares out.
  /// `count` itself gives the chunk of what follows the repeat.
  std::optional<int> chunk_of_instance(const std::string& repeat, int64_t index,
                                       int64_t count) const;

  /// Throws InputError if a pattern or a name matches nothing of its kind.
  void check_all_matched(const ModelNames& met) const;

 private:
  ShardingRule sharding_rule(const std::string& param) const;

  Mesh mesh_;
  std::vector<PlacementRule> place_;
  Sharding sharding_;
  std::optional<Pipeline> pipeline_;
  std::optional<Optimizer> optimizer_;
  std::vector<ParamRule> param_rules_;
  std::vector<Named> frozen_;
  std::vector<Named> no_decay_;
  std::vector<Named> no_optimizer_;
  std::vector<Named> recompute_;
  std::vector<Named> keep_;
  std::vector<Named> gather_again_;
  std::vector<Named> fused_;
};

}  // namespace shardcheck
