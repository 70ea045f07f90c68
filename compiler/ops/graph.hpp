#pragma once

#include <deque>
#include <map>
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

  /// The origin of that call's gradient, and one like it that is in no list of ops.
  int backward(int forward);
  int unlisted(int origin);
  int in_phase(int origin, Phase phase);

  const Origin& operator[](int number) const { return all_[number]; }
  const std::vector<Origin>& all() const { return all_; }

 private:
  std::vector<Origin> all_ = std::vector<Origin>(1);
  std::map<std::tuple<std::string, std::string, const SourceFile*, size_t, size_t, Phase>, int>
      numbers_;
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

/// Tensors as one device sees them. Nodes are in an order in which they can run.
class Graph {
 public:
  Graph(Origins& origins, DType float_type) : float_type(float_type), origins_(origins) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Operands from other sections, and params, are brought in through an Enter node.
  Value add(NodeKind kind, const std::vector<Value>& operands, TensorType type);

  /// The same with the operands as they are.
  Value add_direct(NodeKind kind, const std::vector<Value>& operands, TensorType type);

  int size() const { return int(nodes_.size()); }
  Node& operator[](int id) { return nodes_[id]; }
  const Node& operator[](int id) const { return nodes_[id]; }
  Value value(int id) { return {this, id}; }

  int section_number(const Section& section);
  const std::vector<Section>& sections() const { return sections_; }
  Origins& origins() const { return origins_; }

  NodeContext context;
  DType float_type;            ///< Of new floating tensors.
  bool ignores_casts = false;  ///< In the float64 run of a narrower spec.

  /// The type that a floating tensor gets when the spec asks for `type`.
  DType honoured(DType type) const {
    return ignores_casts && is_floating(type) ? DType::float64 : type;
  }

 private:
  Value entered(Value operand);

  Origins& origins_;
  std::deque<Node> nodes_;
  std::vector<Section> sections_ = {Section{}, Section{-1, 0, true}};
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
