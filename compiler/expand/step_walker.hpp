#pragma once

#include <string>
#include <vector>

#include "compiler/eval/site.hpp"

namespace shardcheck {

/// Runs lists of steps, expanding modules, repeats and loops. The model and a block's code differ
/// in what they do with each step's value.
class StepWalker : public StepContext {
 public:
  /// Gives the last step's value. Names get `prefix` in the graph, but not in `scope`.
  Object run(const Steps& steps, Scope& scope, const std::string& prefix);

  Object::List collect(const std::string& pattern) override;

 protected:
  StepWalker(const Spec& spec, Graph& graph) : spec_(spec), graph_(graph) {}

  virtual ExprSite site_for(const std::string& name, Scope& scope) = 0;

  /// What later steps see of a step's value. `site` is null unless an expression gave it.
  virtual Object define(const Named& step, Object value, const Expr* expr, ExprSite* site) = 0;

  /// Makes a module instance's params, and adds them to its scope.
  virtual void add_params(const std::vector<Definition>& params, const std::string& prefix,
                          Scope& scope) = 0;

  virtual Object run_block(const Named& step, const LocalBlock& block, Scope& scope) = 0;

  /// A step's name in the graph.
  virtual Named in_full(Named step, const std::string& prefix) const {
    step.name = prefix + step.name;
    return step;
  }

  /// Told of each step or module instance as it begins, and of a repeat's progress.
  virtual void begin_step(const std::string& /*name*/, bool /*holds_steps*/) {}
  virtual void reach_instance(const std::string& /*repeat*/, int64_t /*index*/, int64_t /*count*/) {
  }

  const Spec& spec_;
  Graph& graph_;
  std::vector<std::pair<std::string, Object>> finished_;  // For `collect`.
  size_t unseen_prefix_ = 0;  // The part of a name that a pattern omits.
  int64_t steps_run_ = 0;

 private:
  struct Instance {
    Named name;         // In full.
    std::string local;  // As the caller's scope has it.
  };
  using Bound = std::vector<std::pair<std::string, Object>>;

  Object run_step(const Step& step, const Instance& instance, Scope& scope);
  Object run_loop(const Loop& loop, const Instance& instance, Scope& scope);
  Object run_repeat(const Expr& call, const Instance& instance, Scope& scope);
  Object run_module(const std::string& module, const Bound& arguments, const Instance& instance,
                    Scope& scope);
  Bound bind(const std::string& module, const Expr& call, size_t skipped, const Instance& instance,
             Scope& scope);
  Object finish(const Named& step, Object value, const Expr* expr = nullptr,
                ExprSite* site = nullptr);

  std::vector<std::string> open_modules_;
};

}  // namespace shardcheck
