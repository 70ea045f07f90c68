#pragma once

#include <span>

#include "core/op.hpp"
#include "sim/kernels/chain.hpp"

// The CPU's kernel for each primitive. core/op.hpp says what each computes.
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

/// A view whose dim i is `tensor`'s dim `order[i]`.
inline Tensor permuted(const Tensor& tensor, const std::vector<int>& order) {
  Shape shape;
  Shape strides;
  for (const int dim : order) {
    shape.push_back(tensor.shape()[dim]);
    strides.push_back(tensor.strides()[dim]);
  }
  return tensor.view(std::move(shape), std::move(strides));
}

/// The offset of row-major element `index` of the first `ndim` dims.
inline int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides, int ndim) {
  int64_t offset = 0;
  for (int dim = ndim; dim-- > 0;) {
    offset += index % shape[dim] * strides[dim];
    index /= shape[dim];
  }
  return offset;
}

}  // namespace shardcheck::kernels
