#include "core/tensor/shape.hpp"

#include <algorithm>

#include "core/base/error.hpp"

namespace shardcheck {

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim) {
    strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  }
  return strides;
}

Shape with_dim(Shape shape, int dim, int64_t size) {
  shape.at(dim) = size;
  return shape;
}

std::string to_string(const TensorType& type) { return text("{}{}", type.dtype, type.shape); }

void check_shape(const Shape& shape) {
  constexpr double most_elements = 0x1p56;
  if (shape.size() > most_dims) {
    throw InputError(text("a tensor has at most {} dims, not {}", most_dims, shape.size()));
  }
  double count = 1;
  for (const int64_t size : shape) {
    if (size < 0) throw InputError(text("the shape {} has a negative size", shape));
    count *= double(std::max<int64_t>(size, 1));
  }
  if (count > most_elements) {
    throw InputError(text("the shape {} overflows: a tensor has at most 2**56 elements", shape));
  }
}

Interval chunk_of(int64_t size, int64_t parts, int64_t index) {
  const int64_t width = (size + parts - 1) / parts;
  const int64_t start = std::min(index * width, size);
  return {start, std::min(width, size - start)};
}

int64_t total_length(const Segments& segments) {
  int64_t length = 0;
  for (const Interval& interval : segments) length += interval.length;
  return length;
}

void append(Segments& segments, Interval next) {
  if (next.length == 0) return;
  if (!segments.empty() && segments.back().start + segments.back().length == next.start) {
    segments.back().length += next.length;
  } else {
    segments.push_back(next);
  }
}

Segments select(const Segments& segments, const Segments& positions) {
  Segments chosen;
  for (const Interval& wanted : positions) {
    int64_t passed = 0;
    for (const Interval& interval : segments) {
      const int64_t from = std::max(wanted.start, passed);
      const int64_t to = std::min(wanted.start + wanted.length, passed + interval.length);
      if (from < to) append(chosen, {interval.start + from - passed, to - from});
      passed += interval.length;
    }
  }
  return chosen;
}

Region whole_region(const Shape& shape) {
  Region region(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) append(region[dim], {0, shape[dim]});
  return region;
}

}  // namespace shardcheck
