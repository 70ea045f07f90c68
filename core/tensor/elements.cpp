#include "core/tensor/elements.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/parallel.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck {
namespace {

template <class T>
bool stored_as(DType dtype) {
  return with_stored_type(dtype, [](auto stored) { return std::is_same_v<decltype(stored), T>; });
}

// This file is compiled for the baseline, while the C library copies with the widest vectors.
template <class From, class To>
void convert_run(const From* from, int64_t length, To* to) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(from, length, to);
  } else {
    for (int64_t i = 0; i < length; ++i) to[i] = convert<To>(from[i]);
  }
}

// Calls `visit(part of whole, part of piece)` for each box of a region.
template <class Visit>
void for_each_box(const Tensor& whole, const Tensor& piece, const Region& region, int dim,
                  const Visit& visit) {
  if (dim == whole.ndim()) return visit(whole, piece);
  int64_t passed = 0;
  for (const Interval& interval : region[dim]) {
    for_each_box(whole.narrow(dim, interval), piece.narrow(dim, {passed, interval.length}), region,
                 dim + 1, visit);
    passed += interval.length;
  }
}

}  // namespace

ElementCursor::ElementCursor(const Tensor& tensor, const Shape& shape)
    : data_(tensor.data()), dtype_(tensor.dtype()) {
  const int lead = int(shape.size()) - tensor.ndim();
  for (int dim = int(shape.size()); dim-- > 0;) {
    if (shape[dim] == 1) continue;
    const bool stretched = dim < lead || tensor.shape()[dim - lead] == 1;
    const int64_t stride = stretched ? 0 : tensor.strides()[dim - lead];
    if (ndim_ > 0 && stride == strides_[ndim_ - 1] * sizes_[ndim_ - 1]) {
      sizes_[ndim_ - 1] *= shape[dim];
    } else {
      sizes_[ndim_] = shape[dim];
      strides_[ndim_++] = stride;
    }
  }
  if (ndim_ == 0) {
    sizes_[0] = 1;
    strides_[ndim_++] = 1;
  }
}

// Calls `visit(offset in the buffer, elements done, length)` for each run along the innermost dim.
template <class Visit>
void ElementCursor::for_each_run(int64_t first, int64_t count, const Visit& visit) const {
  if (count == 0) return;
  std::array<int64_t, most_dims> index;
  index[0] = 0;
  int64_t offset = 0;
  for (int dim = 0; dim < ndim_; ++dim) {
    index[dim] = first < sizes_[dim] ? first : first % sizes_[dim];
    first = first < sizes_[dim] ? 0 : first / sizes_[dim];
    offset += index[dim] * strides_[dim];
  }
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(count - done, sizes_[0] - index[0]);
    visit(offset, done, length);
    done += length;
    offset -= index[0] * strides_[0];
    index[0] = 0;
    for (int dim = 1; dim < ndim_; ++dim) {
      offset += strides_[dim];
      if (++index[dim] < sizes_[dim]) break;
      offset -= sizes_[dim] * strides_[dim];
      index[dim] = 0;
    }
  }
}

template <class T>
T* ElementCursor::in_place(int64_t first, int64_t count) const {
  if (!stored_as<T>(dtype_) || strides_[0] != 1 || count == 0) return nullptr;
  auto* values = reinterpret_cast<T*>(data_);
  if (ndim_ == 1) return values + first;
  if (first % sizes_[0] + count > sizes_[0]) return nullptr;
  for_each_run(first, count, [&](int64_t offset, int64_t, int64_t) { values += offset; });
  return values;
}

template <class T>
const T* ElementCursor::read(int64_t first, int64_t count, T* spare) const {
  if (const T* found = in_place<T>(first, count)) return found;
  const int64_t stride = strides_[0];
  with_stored_type(dtype_, [&](auto stored) {
    for_each_run(first, count, [&](int64_t offset, int64_t done, int64_t length) {
      const auto* from = reinterpret_cast<const decltype(stored)*>(data_) + offset;
      T* to = spare + done;
      if (stride == 0) {
        // Not `std::fill_n`, whose loop branches after every store.
        const T value = convert<T>(*from);
#pragma GCC unroll 8
        for (int64_t i = 0; i < length; ++i) to[i] = value;
      } else if (stride == 1) {
        convert_run(from, length, to);
      } else {
        for (int64_t i = 0; i < length; ++i) to[i] = convert<T>(from[i * stride]);
      }
    });
  });
  return spare;
}

template <class T>
void ElementCursor::write(int64_t first, int64_t count, const T* values) const {
  const int64_t stride = strides_[0];
  with_stored_type(dtype_, [&](auto stored) {
    using Stored = decltype(stored);
    for_each_run(first, count, [&](int64_t offset, int64_t done, int64_t length) {
      Stored* to = reinterpret_cast<Stored*>(data_) + offset;
      const T* from = values + done;
      if (stride == 1) {
        convert_run(from, length, to);
      } else {
        for (int64_t i = 0; i < length; ++i) to[i * stride] = convert<Stored>(from[i]);
      }
    });
  });
}

void copy_elements(const Tensor& from, const Tensor& to) {
  const ElementCursor source(from, to.shape());
  const ElementCursor target(to);
  with_arithmetic_type(from.dtype(), [&](auto zero) {
    parallel_ranges(to.count(), 64 * tile_size, [&](int64_t begin, int64_t end) {
      Tile<decltype(zero)> spare;
      for (int64_t first = begin; first < end; first += tile_size) {
        const int64_t count = std::min(tile_size, end - first);
        auto* direct = target.in_place<decltype(zero)>(first, count);
        const auto* values = source.read(first, count, direct ? direct : spare.data());
        if (values != direct) target.write(first, count, values);
      }
    });
  });
}

Tensor dense_as(const Tensor& tensor, DType dtype) {
  if (tensor.is_dense() && tensor.dtype() == dtype) return tensor;
  Tensor copy = Tensor::allocate({dtype, tensor.shape()});
  copy_elements(tensor, copy);
  return copy;
}

Tensor dense_in_shape(const Tensor& tensor, const Shape& shape) {
  return dense_as(tensor, tensor.dtype()).reshaped(shape).value();
}

template <class T>
Tensor tensor_of(const TensorType& type, const std::vector<T>& values) {
  ensure(int64_t(values.size()) == type.count(), "the values do not fill the tensor");
  Tensor tensor = Tensor::allocate(type);
  ElementCursor(tensor).write(0, tensor.count(), values.data());
  return tensor;
}

template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  std::vector<T> values(tensor.count());
  const T* found = ElementCursor(tensor).read(0, tensor.count(), values.data());
  if (found != values.data()) std::copy_n(found, values.size(), values.data());
  return values;
}

Tensor constant_tensor(const TensorType& type, double value) {
  const Tensor scalar = Tensor::allocate({type.dtype, {}});
  ElementCursor(scalar).write(0, 1, &value);
  return scalar.broadcast_to(type.shape);
}

Tensor take_region(const Tensor& whole, const Region& region) {
  Tensor box = whole;
  Shape shape;
  bool one_box = true;
  for (int dim = 0; dim < whole.ndim(); ++dim) {
    shape.push_back(total_length(region[dim]));
    one_box = one_box && region[dim].size() <= 1;
    box = box.narrow(dim, region[dim].empty() ? Interval{} : region[dim].front());
  }
  if (one_box) return box;
  Tensor piece = Tensor::allocate({whole.dtype(), shape});
  for_each_box(whole, piece, region, 0, copy_elements);
  return piece;
}

void put_region(const Tensor& piece, const Region& region, const Tensor& whole) {
  for_each_box(whole, piece, region, 0,
               [](const Tensor& to, const Tensor& from) { copy_elements(from, to); });
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define SHARDCHECK_INSTANTIATE(T)                                       \
  template const T* ElementCursor::read(int64_t, int64_t, T*) const;    \
  template void ElementCursor::write(int64_t, int64_t, const T*) const; \
  template T* ElementCursor::in_place(int64_t, int64_t) const;          \
  template Tensor tensor_of(const TensorType&, const std::vector<T>&);  \
  template std::vector<T> values_of(const Tensor&);
// NOLINTEND(bugprone-macro-parentheses)
SHARDCHECK_INSTANTIATE(double)
SHARDCHECK_INSTANTIATE(float)
SHARDCHECK_INSTANTIATE(int64_t)

}  // namespace shardcheck
