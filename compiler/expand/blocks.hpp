#pragma once

#include <functional>

#include "compiler/expand/model_builder.hpp"

namespace shardcheck {

/// Adds what one device computes in a block's place.
Value add_reference_block(ModelBuilder& model, const Named& step, const LocalBlock& block,
                          Scope& scope);

/// Reads a block's code for every rank, and adds it as one node.
Value add_mesh_block(ModelBuilder& model, const Named& step, const LocalBlock& block, Scope& scope);

/// Runs the steps inside a block, for one rank.
class BlockWalker final : public StepWalker {
 public:
  /// What the block sees of an outside tensor that it knows by `alias`.
  using Import = std::function<Value(const std::string& alias, Value outside)>;

  BlockWalker(ModelBuilder& model, Graph& graph, RankView& rank, const Named& step, Scope& outside,
              Import import);

  Scope& scope() { return scope_; }

  /// The last step's value, as a tensor.
  Value run_local(const Steps& steps);
  void run_backward(const Steps& steps);

  int microbatch() override { return model_.microbatch(); }
  int microbatch_count() override { return model_.microbatch_count(); }
  Value full_batch_numbers(Value /*x*/, Value numbers, uint64_t /*key*/) override {
    return numbers;
  }

 private:
  ExprSite site_for(const std::string& name, Scope& scope) override;
  Object define(const Named& step, Object value, const Expr* expr, ExprSite* site) override;
  void add_params(const std::vector<Definition>& params, const std::string& prefix,
                  Scope& scope) override;
  Object run_block(const Named& step, const LocalBlock& block, Scope& scope) override;

  Object imported(const std::string& alias, const Object& outside);

  ModelBuilder& model_;
  RankView& rank_;
  std::string prefix_;
  Import import_;
  Scope scope_;
  Phase phase_;
};

}  // namespace shardcheck
