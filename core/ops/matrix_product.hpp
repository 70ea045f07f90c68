#pragma once

#include "core/base/function_ref.hpp"
#include "core/ops/device.hpp"

namespace shardcheck {

/// Matrices, one for each index of the batch dims. The last two dims of `tensor` are the rows and
/// the columns, and one of them has stride 1, as BLAS needs.
struct MatrixStack {
  Tensor tensor;
  bool row_major = true;
  int64_t leading_stride = 1;

  int64_t rows() const { return tensor.shape()[tensor.ndim() - 2]; }
  int64_t columns() const { return tensor.shape().back(); }
};

/// `tensor`, whose last two dims are the rows and the columns, if its strides allow.
std::optional<MatrixStack> as_matrices(const Tensor& tensor);

/// c = a b for each index of the batch dims, which all three share. `c` is row-major, no dim is
/// empty, and the type is float64, float32 or int64.
using MatrixProduct =
    FunctionRef<void(const MatrixStack& c, const MatrixStack& a, const MatrixStack& b)>;

/// Runs a contraction as matrix products. An operand is copied only where its strides or its type
/// rule out a view.
void contract_by_products(const op::Contract& contract, std::span<const Tensor> operands,
                          const Tensor& result, Device& device, MatrixProduct multiply);

/// Runs a grouped product as one contraction for each group, which it reads on the host.
void grouped_by_contractions(const op::GroupedProduct& product, std::span<const Tensor> operands,
                             const Tensor& result, Device& device);

}  // namespace shardcheck
