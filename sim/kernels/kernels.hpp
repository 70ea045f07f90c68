#pragma once

#include <span>

#include "core/ops/matrix_product.hpp"
#include "sim/kernels/fused.hpp"

// The CPU's kernel for each primitive. core/ops/op.hpp says what each computes.
namespace shardcheck::kernels {

struct Job {
  const Loops& loops;
  std::span<const Tensor> operands;
  const Tensor& result;  ///< Dense, and not empty.

  /// If given, `operands` are its leaves. Its value is a Map's result, or stands for the first
  /// operand of a Reduce or a Gather, whose index comes last.
  const Chain* chain = nullptr;
};

/// The least work, in elements, that is worth another thread.
constexpr int64_t grain = int64_t{1} << 15;

void run(const op::Map& map, const Job& job);
void run(const op::Reduce& reduce, const Job& job);
void run(const op::Contract& contract, const Job& job);
void run(const op::Gather& gather, const Job& job);
void run(const op::ScatterAdd& scatter, const Job& job);
void run(const op::CheckRange& check, const Job& job);
void run(const op::Pad& pad, const Job& job);
void run(const op::Concat& concat, const Job& job);
void run(const op::Fold& fold, const Job& job);
void run(const op::Cumsum& cumsum, const Job& job);
void run(const op::TopIndices& top, const Job& job);
void run(const op::Full& full, const Job& job);
void run(const op::Iota& iota, const Job& job);
void run(const op::Literal& literal, const Job& job);
void run(const op::Random& random, const Job& job);
void run(const Attention& attention, const Job& job);

/// Matrix `index` of a stack.
template <class T>
Matrix<T> matrix_at(const MatrixStack& stack, int64_t index) {
  const Tensor& tensor = stack.tensor;
  const int64_t start = offset_of(index, tensor.shape(), tensor.strides(), tensor.ndim() - 2);
  return {tensor.data_as<T>() + start, stack.leading_stride, stack.row_major};
}

}  // namespace shardcheck::kernels
