#pragma once

#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/ops/node.hpp"

namespace shardcheck {

/// The origins that the graphs of one program share. Number 0 is no call at all.
class Origins {
 public:
  /// The same call, for the same step, gets the same number.
  int number(const Origin& origin);

  /// The origin of that call's gradient: `gelu_grad` for `gelu`, unless it has been unlisted.
  int backward(int forward);
  void unlist_gradient(int forward) { without_listed_gradient_.insert(forward); }

  /// The same origin, but in no list of ops, or in another phase.
  int unlisted(int origin);
  int in_phase(int origin, Phase phase);

  void set_share_of_scores(int origin, double share) { all_[origin].share_of_scores = share; }

  const Origin& operator[](int number) const { return all_[number]; }
  const std::vector<Origin>& all() const& { return all_; }
  std::vector<Origin> all() && { return std::move(all_); }

 private:
  std::vector<Origin> all_ = std::vector<Origin>(1);
  std::map<std::tuple<std::string, std::string, const SourceFile*, size_t, size_t, Phase>, int>
      numbers_;
  std::set<int> without_listed_gradient_;
};

/// A run of nodes that is scheduled as one. A body is the model for microbatches of one size; a
/// pipeline cuts it into chunks.
struct Section {
  static constexpr int prologue = 0;
  static constexpr int epilogue = 1;

  int body = -1;
  int chunk = 0;
  bool backward = false;

  bool in_body() const { return body >= 0; }
  auto operator<=>(const Section&) const = default;
};

/// A module instance or a step that runs again in the backward pass.
struct Recomputed {
  bool is_one_step = false;
  std::string within = {};  ///< Its name up to the last dot, such as `layers.3.`.
};

/// A training step on whole tensors, as one device would run it. Each node has a known type, and
/// comes after its operands, so the nodes can run in order. Nodes are only ever added: the backward
/// pass and the update are more of them. A new node takes its origin and section from `context`.
/// A graph names placements where the spec does, but has no collectives; `partition` adds those.
///
/// `y: relu(x @ w)` prints (compiler/ops/graph_printer.hpp) as:
///
///   prologue:
///     %0 = param 1 {tp: shard(1)} : float64[6, 8]
///     %1 = input 0 replicated : float64[4, 6]
///   forward:
///     %2 = enter %0 : float64[6, 8]
///     %3 = contract ab,bc->ac %1 %2 : float64[4, 8]  # y: matmul
///     %4 = relu %3 : float64[4, 8]  # y: relu
///     %5 = named %4 : float64[4, 8]
///     observe y %5
class Graph {
 public:
  Graph(Origins& origins, DType float_type) : float_type(float_type), origins_(origins) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Operands from other sections, and params, are brought in through an Enter node.
  Value add(NodeKind kind, const std::vector<Value>& operands, TensorType type);

  /// The same with the operands as they are.
  Value add_direct(NodeKind kind, const std::vector<Value>& operands, TensorType type);

  /// `operand` as the current section may use it.
  Value entered(Value operand);

  int size() const { return int(nodes_.size()); }
  Node& operator[](int id) { return nodes_[id]; }
  const Node& operator[](int id) const { return nodes_[id]; }
  Value value(int id) { return {this, id}; }

  int section_number(const Section& section);
  const std::vector<Section>& sections() const { return sections_; }
  Origins& origins() { return origins_; }
  const Origins& origins() const { return origins_; }

  NodeContext context;
  std::vector<Recomputed> recomputed;
  DType float_type;            ///< Of new floating tensors.
  bool ignores_casts = false;  ///< In the float64 run of a narrower spec.

  /// The type that a floating tensor gets when the spec asks for `type`.
  DType honoured(DType type) const {
    return ignores_casts && is_floating(type) && !is_float8(type) ? DType::float64 : type;
  }

  /// The 8-bit types only store. What is computed from one, and its gradient, is of `float_type`.
  DType computed(DType type) const { return is_float8(type) ? float_type : type; }
  TensorType gradient_type(const TensorType& type) const {
    return {computed(type.dtype), type.shape};
  }

  /// The node::Route of each section, tensor of experts and number of them.
  std::map<std::tuple<int, int, int64_t>, int> routes;

 private:
  Origins& origins_;
  std::deque<Node> nodes_;
  std::vector<Section> sections_ = {Section{}, Section{.backward = true}};
  std::map<Section, int> section_numbers_;
  std::map<std::pair<int, int>, int> entries_;  // By operand and section.
};

/// Gives a variable back its value at the end of a scope.
template <class T>
class Restore {
 public:
  explicit Restore(T& variable) : variable_(variable), saved_(variable) {}
  Restore(T& variable, T meanwhile) : Restore(variable) { variable = std::move(meanwhile); }
  Restore(const Restore&) = delete;
  Restore& operator=(const Restore&) = delete;
  ~Restore() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

}  // namespace shardcheck
