#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ops/keep_gathered.hpp"
#include "compiler/ops/object.hpp"
#include "compiler/spec/expectations.hpp"
#include "compiler/spec/hardware.hpp"
#include "compiler/spec/pipeline.hpp"
#include "compiler/spec/placement_rule.hpp"
#include "compiler/syntax/expression.hpp"

namespace shardcheck {

/// A name as the spec writes it.
struct Named {
  std::string name;
  Location location;
  NameForm form = NameForm::plain;
  std::string subject = {};  ///< The `w` of `grad(w)` or `next(w)`.

  TensorId tensor() const {
    return form == NameForm::gradient ? gradient_of(subject) : TensorId{name};
  }
};

struct Definition : Named {
  Expr expr;
};

struct LocalBlock;
struct Loop;

/// One of `expr`, `block` and `loop` is its meaning.
struct Step : Named {
  Expr expr = {};
  std::shared_ptr<const LocalBlock> block = {};
  std::shared_ptr<const Loop> loop = {};
};

using Steps = std::vector<Step>;

/// Hand-written per-rank code.
struct LocalBlock {
  Steps local;
  std::optional<Steps> backward;
  std::vector<PlacementRule> in;
  std::vector<PlacementRule> out;  ///< At most one.
  std::vector<PlacementRule> grads;
  std::optional<Expr> reference;
};

struct Loop {
  std::string index;
  Expr times;
  std::vector<Definition> carry;
  Steps steps;
};

struct Module {
  std::vector<std::string> args;
  std::vector<Definition> params;
  Steps steps;
};

/// A repeat that the pipeline shares out. With several, their instances are numbered through.
struct SharedRepeat : Named {
  int64_t instances_before = 0;
  int64_t instances_after = 0;
};

struct Pipeline {
  int axis = 0;
  std::vector<SharedRepeat> repeats = {};
  std::vector<Named> starts = {};  ///< Or else the steps that begin each later chunk.
  Schedule schedule = Schedule::one_f_one_b;
  int chunks = 1;                 ///< The most on a stage.
  std::vector<int> layout = {0};  ///< The stage of each chunk.
  bool is_layout_given = false;
  WrittenSchedule written = {};

  const SharedRepeat* shared(std::string_view repeat) const {
    for (const SharedRepeat& one : repeats) {
      if (one.name == repeat) return &one;
    }
    return nullptr;
  }
};

struct ShardingRule {
  Axes axes;
  int level = 0;
  KeepGathered keep_gathered = KeepGathered::no;
};

struct Sharding {
  ShardingRule general;
  std::vector<std::pair<Named, ShardingRule>> by_pattern;
  double bucket_bytes = 0;
};

struct Optimizer {
  enum class Kind : uint8_t { sgd, adam, adamw, muon };

  Kind kind = Kind::sgd;
  std::string name;
  Location location;
  double lr = 0;
  double weight_decay = 0;
  bool maximize = false;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  bool amsgrad = false;
  std::array<double, 3> ns_coefficients = {};
  int ns_steps = 0;
  bool matches_rms_of_adamw = false;
};

/// How the params that a pattern matches are updated. With both an optimizer and steps, the steps
/// are held against the optimizer.
struct ParamRule {
  Named pattern;
  std::optional<Optimizer> optimizer = {};
  Steps update = {};
  std::vector<Definition> state = {};
};

struct Train {
  Named loss;
  std::optional<Optimizer> optimizer;
  int steps = 1;
  std::optional<Limit> clip_grad_norm;
  int microbatches = 1;
  Location microbatches_location;
  bool averages_microbatches = true;
  bool reference_has_microbatches = false;
  Steps before;
  Steps after;
  Steps update;
  std::vector<Definition> state;
  std::vector<ParamRule> params;
  std::optional<DType> master_dtype;
  std::optional<DType> grad_dtype;
  std::vector<Named> frozen;
  std::vector<Named> no_decay;
  std::vector<Named> no_optimizer;
  std::vector<Named> recompute;
  std::vector<Named> keep;
  std::vector<Named> gather_again;
  std::vector<Named> fused;
};

struct Runtime {
  std::optional<bool> sync_batch_norm;
  int streams = 1;
  Axes manual;
  Axes overlap;
  double imbalance = 1;
};

/// A spec that has been read and checked as far as it can be without shapes. docs/spec.md has the
/// meaning of each key.
struct Spec {
  std::map<std::string, Object> vars;
  Mesh mesh;
  DType dtype = DType::float64;
  uint64_t seed = 0;
  std::vector<Definition> inputs;
  std::vector<Definition> params;
  std::map<std::string, Module> modules;
  Steps model;
  std::optional<Pipeline> pipeline;
  std::vector<PlacementRule> place;
  Sharding sharding;
  std::optional<Train> train;
  Runtime runtime;
  std::optional<Hardware> hardware;
  Expectations expect;

  int training_steps() const { return train ? train->steps : 1; }
};

}  // namespace shardcheck
