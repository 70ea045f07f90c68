#pragma once

#include <map>
#include <string>

#include "compiler/expand/microbatching.hpp"

namespace shardcheck {

/// The parts of a training step, in the order in which their findings come.
enum class Period : uint8_t { forward, backward, after, updated };

/// Makes the probes of one graph, and puts them in order. Names take their positions as they are
/// first met, and gradients come in the reverse order. So for `h: x @ w` and `loss: sum(h)`, it is
/// h, loss, grad(loss), grad(h), grad(w), and then the updated w.
class Probes {
 public:
  Probes(Graph& graph, Microbatching& microbatching)
      : graph_(graph), microbatching_(microbatching) {}

  /// In the backward period it is of `tensor`'s gradient.
  Probe make(const Named& tensor, Probe::Role role, Period period);

  /// Adds the probes of a step: of its value now, and of its gradient if one reaches it. `named` is
  /// the step's node::Named. `is_block` says that a block has given the value.
  void add_step(const Named& step, Value named, Period period, bool is_block);

  /// For the gradient of the tensor `name` that `block` gives, knowing it as `alias`.
  Probe of_share(const std::string& name, Value tensor, const Named& block,
                 const std::string& alias);

  void observe(Value value, const Probe& probe) {
    graph_.add_direct(node::Observe{probe}, {value}, {});
  }

  /// A param takes its position just before the step that is first to use it.
  void add_param(Value param, const std::string& name) { param_names_[param.id] = name; }

  int64_t position_of(const std::string& name) {
    return positions_.try_emplace(name, positions_.size()).first->second;
  }

  /// Whether new probes are held against the reference. If not, only their replicas are checked.
  void set_compared(bool compared) { compared_ = compared; }

 private:
  bool in_body(int section) const { return graph_.sections()[section].in_body(); }
  void give_positions_to_used_params();

  Graph& graph_;
  Microbatching& microbatching_;
  std::map<std::string, int64_t> positions_;
  std::map<int, std::string> param_names_;  // By node.
  int scanned_nodes_ = 0;
  bool compared_ = true;
};

}  // namespace shardcheck
