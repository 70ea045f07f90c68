#pragma once

#include "checker/values/comparison.hpp"

namespace shardcheck {

/// How nearly a tensor is a multiple of the one that it should equal. Rounding scatters its errors,
/// where a wrong count or scale moves all elements alike.
struct Likeness {
  double factor = 1;
  double scatter = 0;  ///< The length of what the factor leaves, over that of the expected tensor.
  int64_t count = 0;   ///< Of the expected elements that are not zero.
  /// Some expected element needs over 12 bits. What is left when numbers cancel has only a few.
  bool has_many_digits = false;
};

/// Of regular pieces that have an expected tensor. Huge elements are left out.
Likeness likeness_of(const Comparison& comparison);

}  // namespace shardcheck
