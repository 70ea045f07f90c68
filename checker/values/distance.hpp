#pragma once

#include <cmath>

#include "core/tensor/tensor.hpp"

namespace shardcheck {

/// How far a tensor is from the one that it should equal. Either figure may be infinite or NaN.
struct Distance {
  double error = 0;      ///< The largest difference; equal infinities have none.
  double magnitude = 0;  ///< The largest absolute value of the expected tensor.

  void include(const Distance& other);
};

/// What single elements may differ by, before their difference counts.
struct Leeway {
  double huge_from = HUGE_VAL;  ///< An expected element of this size or more
  double huge_share = 0;        ///< may differ by this share of itself.
  Tensor slack = {};            ///< If not null, a further amount for each element.

  /// For a part of the tensor.
  Leeway within(const Region& region) const;
};

/// Of `got * scale` from `expected`, in one pass. Both are on the host and have one shape.
Distance distance(const Tensor& got, const Tensor& expected, double scale = 1,
                  const Leeway& leeway = {});

inline double magnitude(const Tensor& tensor) { return distance(tensor, tensor).magnitude; }

/// The larger, with NaN above all.
double worse(double a, double b);

}  // namespace shardcheck
