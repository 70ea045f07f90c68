#pragma once

#include <string>
#include <vector>

#include "core/tensor/tensor.hpp"

namespace shardcheck::real {

/// A message as it travels. Tensors may be of gigabytes, so they are never copied into it: each
/// goes from where it lies to memory of its own.
struct Parcel {
  std::string fields;
  std::vector<Tensor> tensors = {};  ///< Dense, on the host. Only their bytes are carried.
};

}  // namespace shardcheck::real
