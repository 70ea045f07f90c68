#pragma once

#include "core/mesh/mesh.hpp"
#include "core/ops/op.hpp"

namespace shardcheck {

inline bool is_product(const Op& op) {
  return std::holds_alternative<op::Contract>(op) || std::holds_alternative<op::GroupedProduct>(op);
}

/// Of a product: a multiplication and an addition for each combination of its labels' indices.
inline double flops_of(const Op& op, const Shape& left, const Shape& result) {
  if (std::holds_alternative<op::GroupedProduct>(op))
    return 2 * double(element_count(left)) * double(result.back());
  const auto& product = std::get<op::Contract>(op);
  auto flops = 2 * double(element_count(result));
  for (size_t dim = 0; dim < left.size(); ++dim) {
    if (!contains(product.result, product.left[dim])) flops *= double(left[dim]);
  }
  return flops;
}

}  // namespace shardcheck
