#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/small_vector.hpp"
#include "core/tensor/dtype.hpp"

namespace shardcheck {

using Shape = SmallVector<int64_t>;

/// The most dims of any tensor, the temporaries of composites included.
constexpr int most_dims = 16;

int64_t element_count(const Shape& shape);

/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);

/// The offset of row-major element `index` of the first `ndim` dims.
inline int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides, int ndim) {
  int64_t offset = 0;
  for (int dim = ndim; dim-- > 0;) {
    offset += index % shape[dim] * strides[dim];
    index /= shape[dim];
  }
  return offset;
}

Shape with_dim(Shape shape, int dim, int64_t size);

struct TensorType {
  DType dtype = DType::float64;
  Shape shape = {};

  int ndim() const { return int(shape.size()); }
  int64_t count() const { return element_count(shape); }
  int64_t bytes() const { return count() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// "float32[2, 3]"
std::string to_string(const TensorType& type);

/// Throws InputError if a size is negative, or the tensor is too large for its bytes to be counted.
void check_shape(const Shape& shape);

struct Interval {
  int64_t start = 0;
  int64_t length = 0;

  auto operator<=>(const Interval&) const = default;
};

/// Part `index` of `parts`, as `torch.chunk` cuts: the last ones may be short or empty.
Interval chunk_of(int64_t size, int64_t parts, int64_t index);

/// Indices along one dim, in the order in which a piece holds them.
using Segments = SmallVector<Interval, 1>;

int64_t total_length(const Segments& segments);

/// Appends `next`, merging it with the last interval if they touch.
void append(Segments& segments, Interval next);

/// The indices at `positions` of `segments`.
Segments select(const Segments& segments, const Segments& positions);

/// The part of a whole tensor that a piece holds: segments for each dim.
using Region = SmallVector<Segments>;

Region whole_region(const Shape& shape);

}  // namespace shardcheck
