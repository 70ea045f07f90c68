#pragma once

#include <span>

#include "core/ops/matrix_product.hpp"
#include "sim/kernels/chain.hpp"

// The CPU's kernel for each primitive. core/ops/op.hpp and fused.hpp say what each computes.
namespace shardcheck::kernels {

struct KernelArgs {
  Device& device;  ///< For a kernel that is built on others.
  const Loops& loops;
  std::span<const Tensor> operands;
  const Tensor& result;  ///< Dense, and not empty.
};

/// The least work, in elements, that is worth another thread.
constexpr int64_t grain = int64_t{1} << 15;

void run(const op::Map& map, const KernelArgs& args);
void run(const op::Reduce& reduce, const KernelArgs& args);
void run(const op::Contract& contract, const KernelArgs& args);
void run(const op::GroupedProduct& product, const KernelArgs& args);
void run(const op::Gather& gather, const KernelArgs& args);
void run(const op::ScatterAdd& scatter, const KernelArgs& args);
void run(const op::CheckRange& check, const KernelArgs& args);
void run(const op::Pad& pad, const KernelArgs& args);
void run(const op::Concat& concat, const KernelArgs& args);
void run(const op::Fold& fold, const KernelArgs& args);
void run(const op::Cumsum& cumsum, const KernelArgs& args);
void run(const op::TopIndices& top, const KernelArgs& args);
void run(const op::Full& full, const KernelArgs& args);
void run(const op::Iota& iota, const KernelArgs& args);
void run(const op::Literal& literal, const KernelArgs& args);
void run(const op::Random& random, const KernelArgs& args);

void run(const fused::Map& map, const KernelArgs& args);
void run(const fused::Reduce& reduce, const KernelArgs& args);
void run(const fused::Gather& gather, const KernelArgs& args);
void run(const fused::Attention& attention, const KernelArgs& args);

/// Matrix `index` of a stack.
template <class T>
Matrix<T> matrix_at(const MatrixStack& stack, int64_t index) {
  const Tensor& tensor = stack.tensor;
  const int64_t start = offset_of(index, tensor.shape(), tensor.strides(), tensor.ndim() - 2);
  return {.data = tensor.data_as<T>() + start,
          .stride = stack.leading_stride,
          .row_major = stack.row_major};
}

}  // namespace shardcheck::kernels
