#pragma once

#include "compiler/expand/model_builder.hpp"

namespace shardcheck {

/// Runs the `update` steps of `train.params`, once for each param that a pattern matches. For
/// `layers.0.bias`, they see it as `param`, and `layers.0.load` as `load`, summed over the
/// microbatches. Their own steps and state are named `layers.0.bias.NAME`.
class ParamRuleRunner {
 public:
  struct Outcome {
    Value next;
    std::vector<std::pair<ModelBuilder::Variable, Value>> states;  ///< Those that get a next value.
  };

  /// `late` is what the steps after the backward pass see.
  ParamRuleRunner(ModelBuilder& model, DataBuilder& data, Scope& late)
      : model_(model), data_(data), late_(late) {}

  /// `gradient` is called only if a step asks for it.
  Outcome run(const ParamRule& rule, const ModelBuilder::Variable& param,
              const std::function<Value()>& gradient, bool compared);

 private:
  std::vector<Definition> names_in_module(const std::string& prefix,
                                          const Location& location) const;
  Object summed(const Named& step, const std::vector<Object>& of_bodies);

  ModelBuilder& model_;
  DataBuilder& data_;
  Scope& late_;
  std::map<std::string, Value> sums_;
};

}  // namespace shardcheck
