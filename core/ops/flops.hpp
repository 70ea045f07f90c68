#pragma once

#include "core/mesh/mesh.hpp"
#include "core/ops/op.hpp"

namespace shardcheck {

/// Of a product: a multiplication and an addition for each combination of its labels' indices.
inline double flops_of(const op::Contract& product, const Shape& left, const Shape& result) {
  auto flops = 2 * double(element_count(result));
  for (size_t dim = 0; dim < left.size(); ++dim) {
    if (!contains(product.result, product.left[dim])) flops *= double(left[dim]);
  }
  return flops;
}

}  // namespace shardcheck
