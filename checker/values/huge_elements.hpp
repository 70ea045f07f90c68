#pragma once

#include <cmath>
#include <optional>

#include "core/tensor/tensor.hpp"

namespace shardcheck {

/// A tensor's elements, told apart into huge ones, such as a mask's, and the rest.
///
/// In [-1e9, 3, -5] the first is huge and the magnitude is 5. In [-1e9, 3e8, -5e7] none is.
struct Magnitudes {
  double ordinary = 0;          ///< The largest absolute value of the rest.
  double huge_from = HUGE_VAL;  ///< Elements of this size and above are huge, as infinities are.
  std::optional<double> largest_finite = ordinary;  ///< Nothing if all are infinite.
};

/// `largest` is the tensor's magnitude. Unless that is large, the elements are not read.
Magnitudes magnitudes_of(const Tensor& tensor, double largest);

/// Whether no element of a tensor of this magnitude can be huge. The mildest masks are near -1000.
inline bool is_modest(double largest) { return !(largest >= 512); }

double ordinary_magnitude(const Tensor& tensor);

}  // namespace shardcheck
