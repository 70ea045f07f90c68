#pragma once

#include <array>
#include <vector>

#include "core/tensor/tensor.hpp"

// Reading and writing the elements of host tensors. T is double, float or int64_t.
namespace shardcheck {

/// How many elements kernels and comparisons handle at a time, so that they stay in the L1 cache.
constexpr int64_t tile_size = 1024;

template <class T>
struct alignas(64) Tile : std::array<T, tile_size> {};

/// Walks a tensor of any type and strides in row-major order. The tensor must outlive it.
class ElementCursor {
 public:
  explicit ElementCursor(const Tensor& tensor) : ElementCursor(tensor, tensor.shape()) {}

  /// Walks `tensor` as if it were broadcast to `shape`.
  ElementCursor(const Tensor& tensor, const Shape& shape);

  /// Elements `first` to `first + count`: in place if they lie side by side as T, else in `spare`.
  template <class T>
  const T* read(int64_t first, int64_t count, T* spare) const;

  template <class T>
  void write(int64_t first, int64_t count, const T* values) const;

  /// Where those elements lie side by side as T, or null if they do not.
  template <class T>
  T* in_place(int64_t first, int64_t count) const;

 private:
  template <class Visit>
  void for_each_run(int64_t first, int64_t count, const Visit& visit) const;

  std::byte* data_;
  DType dtype_;
  // Dims that can be walked as one are merged. The innermost comes first.
  int ndim_ = 0;
  std::array<int64_t, most_dims> sizes_;
  std::array<int64_t, most_dims> strides_;
};

/// Copies `from` into the view `to`, of the same shape, converting the type.
void copy_elements(const Tensor& from, const Tensor& to);

/// `tensor` itself if it is dense and of that type, else a copy that is.
Tensor dense_as(const Tensor& tensor, DType dtype);

/// The same elements, dense, in another shape.
Tensor dense_in_shape(const Tensor& tensor, const Shape& shape);

template <class T>
Tensor tensor_of(const TensorType& type, const std::vector<T>& values);

template <class T>
std::vector<T> values_of(const Tensor& tensor);

/// A tensor with one value everywhere, which takes no memory.
Tensor constant_tensor(const TensorType& type, double value);

/// A region of `whole`: a view if it is one box.
Tensor take_region(const Tensor& whole, const Region& region);

/// Copies `piece` to its place in `whole`.
void put_region(const Tensor& piece, const Region& region, const Tensor& whole);

}  // namespace shardcheck
