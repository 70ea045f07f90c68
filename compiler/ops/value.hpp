#pragma once

#include "core/tensor/shape.hpp"

namespace shardcheck {

class Graph;
struct Node;

/// A tensor of a graph, not yet computed. A null one stands for "no gradient" or "no bias".
struct Value {
  Graph* graph = nullptr;
  int id = -1;

  explicit operator bool() const { return graph != nullptr; }
  bool operator==(const Value&) const = default;

  Node& node() const;
  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int ndim() const { return type().ndim(); }

  /// Counts a negative dim from the end. Throws InputError if there is no such dim.
  int dim(int64_t index) const;
  int64_t size(int64_t index) const { return shape()[dim(index)]; }
};

}  // namespace shardcheck
