#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/expand/expansion.hpp"
#include "compiler/expand/microbatching.hpp"
#include "compiler/expand/plan.hpp"
#include "compiler/expand/probes.hpp"
#include "compiler/expand/step_walker.hpp"

namespace shardcheck {

/// Walks a spec's model, and adds each step to a graph under its name. The Plan says where each
/// goes, and Probes observes it.
class ModelBuilder final : public StepWalker {
 public:
  struct Variable {
    Named name;
    Value value;
  };

  ModelBuilder(const Spec& spec, const ExpandOptions& options, DataBuilder& data, Expansion& out);

  /// Inputs, params and `train.before`, and then the model for each kind of microbatch.
  void build_forward();

  /// Throws if a pattern or a name of the plan has matched nothing.
  void check_all_matched() const;

  // What training builds on.

  Scope& outer_scope() { return outer_; }
  std::vector<std::unique_ptr<Scope>>& body_scopes() { return bodies_; }
  const std::vector<Variable>& params() const { return params_; }
  const std::vector<Variable>& statistics() const { return statistics_; }

  /// State of one param's own lives on its stages, and is placed like it if its shape is the same.
  Variable add_state(int source, Value param = {});

  /// Runs steps after the backward pass. Those named in `results` are placed like the given
  /// tensors. Unless `compared`, only their replicas are checked. For the rule of one param,
  /// `prefix` is its name and a dot.
  void run_late_steps(const Steps& steps, Scope& scope, const std::map<std::string, Value>& results,
                      bool compared, const std::string& prefix = {});

  void set_origin(const std::string& op, const Named& serves, Phase phase);

  // What blocks build on.

  /// What is known of a named tensor before propagation.
  struct NamedTensor {
    std::string name;
    std::optional<Placement> placement = {};
  };
  const NamedTensor* known(Value value) const;
  void note(Value value, NamedTensor what) { known_[value.id] = std::move(what); }

  /// For the gradient of `tensor` that `block` gives under the name `alias`.
  Probe share_probe(Value tensor, const Named& block, const std::string& alias);

  /// The shape that one device gives a step of the current body, if that is known.
  const Shape* expected_shape(const std::string& step) const;

  void add_params(const std::vector<Definition>& params, const std::string& prefix,
                  Scope& scope) override;
  ExprSite site_for(const std::string& name, Scope& scope) override;
  int microbatch() override;
  int microbatch_count() override { return microbatching_.count(); }
  Value full_batch_numbers(Value x, Value numbers, uint64_t key) override;

  const Spec& spec() const { return spec_; }
  const ExpandOptions& options() const { return options_; }
  const DataBuilder& data() const { return data_; }
  const Mesh& mesh() const { return out_.mesh; }
  const Plan& plan() const { return plan_; }
  Graph& graph() { return graph_; }
  Probes& probes() { return probes_; }
  BlockNotes& block_notes() { return out_.blocks; }
  Period period() const { return period_; }
  Phase phase() const { return period_ == Period::forward ? Phase::forward : Phase::update; }

 private:
  Object define(const Named& step, Object value, const Expr* expr, ExprSite* site) override;
  Object run_block(const Named& step, const LocalBlock& block, Scope& scope) override;
  Named in_full(Named step, const std::string& prefix) const override;
  void begin_step(const std::string& name, bool holds_steps) override;
  void reach_instance(const std::string& repeat, int64_t index, int64_t count) override;

  bool in_body() const { return body_ >= 0; }
  void add_inputs();
  void build_body(int microbatch);
  void enter_chunk(int chunk);
  void claim_name(const Named& name);
  Value add_param(int source);
  /// `part_of` is the step's name, or that of the step whose list it is an item of.
  Value define_tensor(const Named& step, Value value, const std::string& part_of);
  void keep_running_statistics(const Named& step, const BatchNorm& norm, double momentum);
  Placement place_data(const DataSource& source);

  const ExpandOptions& options_;
  DataBuilder& data_;
  Expansion& out_;
  const Plan plan_;
  Microbatching microbatching_;
  Probes probes_;

  Scope outer_;
  std::vector<std::unique_ptr<Scope>> bodies_;
  std::vector<Variable> inputs_;
  std::vector<Variable> params_;
  std::vector<Variable> statistics_;
  std::map<std::string, Value> variables_;
  std::map<int, NamedTensor> known_;
  std::map<std::string, int> defined_in_;  // The body, or -1.
  ModelNames met_;

  int body_ = -1;
  int microbatch_ = 0;
  bool uses_microbatch_index_ = false;
  Period period_ = Period::forward;
  const std::map<std::string, Value>* results_ = nullptr;
  std::string rule_prefix_;
};

}  // namespace shardcheck
