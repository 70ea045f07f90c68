#pragma once

#include <vector>

#include "checker/values/distance.hpp"
#include "core/mesh/placement.hpp"
#include "core/ops/scalar.hpp"

namespace shardcheck {

/// What the ranks hold of one tensor.
struct Pieces {
  const Mesh* mesh = nullptr;
  std::vector<Tensor> of_rank;  ///< Null on the stages that do not hold it.

  int first_holder() const;

  /// Whether they have the shapes that `placement` gives to pieces of `whole`.
  bool fit(const Shape& whole, const Placement& placement) const;

  /// The pieces of `rank`'s group over the partial axes, reduced. A pending divisor is not applied.
  Tensor reduced(int rank, const Placement& placement) const;

  /// Of the whole tensor that they make under `placement`, taking the first of any replicas.
  Distance distance_from(const Tensor& expected, const Placement& placement,
                         const Leeway& leeway = {}) const;
  /// Of the part of it that `rank` and its group over the partial axes hold.
  Distance distance_on(int rank, const Tensor& expected, const Placement& placement,
                       const Leeway& leeway) const;
  Tensor assembled(const TensorType& type, const Placement& placement) const;

  /// The largest difference between replicas along `axis`, with the pending divisor applied.
  double replica_gap(int axis, const Placement& placement, const Leeway& leeway = {}) const;
};

/// `merge` of two host tensors' elements, in float64.
Tensor merged(Function merge, const Tensor& a, const Tensor& b);

}  // namespace shardcheck
