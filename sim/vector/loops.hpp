#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "core/base/platform/portable.hpp"
#include "core/ops/scalar.hpp"

namespace shardcheck {

/// Elementwise loops run on multiples of this, so an element's value never depends on whether
/// it fell in a vector or in a scalar tail.
constexpr int64_t loop_width = 16;

template <class T>
struct Matrix {
  T* data;
  int64_t stride;  ///< Between rows, or between columns if not `row_major`.
  bool row_major;

  // Always inlined, or the linker might keep a copy with instructions that this processor lacks.
  SHARDCHECK_ALWAYS_INLINE Matrix from(int64_t row, int64_t column) const {
    return {.data = data + (row_major ? row * stride + column : column * stride + row),
            .stride = stride,
            .row_major = row_major};
  }
  SHARDCHECK_ALWAYS_INLINE Matrix transposed() const {
    return {.data = data, .stride = stride, .row_major = !row_major};
  }
};

/// The sizes of a product whose result is `rows` by `columns`.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t terms;
  bool adds = false;  ///< To what the result holds.
};

/// Such a product would fill little of the packed product's tile, and is left to Eigen.
SHARDCHECK_ALWAYS_INLINE constexpr bool is_thin(int64_t rows, int64_t columns) {
  return rows < 4 || columns < 8;
}

/// The room that a row of `length` elements needs in the softmax loops.
SHARDCHECK_ALWAYS_INLINE constexpr int64_t softmax_room(int64_t length) {
  return (length + 2 * loop_width - 1) / (2 * loop_width) * (2 * loop_width);
}

template <class T>
struct TypedLoops {
  /// `count` is a multiple of `loop_width`. `result` may be one of the operands.
  void (*map)(Function function, T* result, const T* a, const T* b, const T* c, int64_t count);

  /// Reduces each of `rows` rows of `length` elements.
  void (*reduce_rows)(Reduction reduction, T* results, const T* values, int64_t rows,
                      int64_t length);

  /// c = a b, for a row-major c.
  void (*multiply)(Matrix<T> c, Matrix<const T> a, Matrix<const T> b, Product product);

  /// In place, over the elements that `seen` marks, or all if it is null. Only for floating types.
  void (*softmax)(T* row, const uint8_t* seen, int64_t length) = nullptr;

  /// Turns the gradient of a softmax's `weights` into that of its operand.
  void (*softmax_gradient)(T* gradient, const T* weights, int64_t length) = nullptr;
};

/// The inner loops, as compiled for one instruction set.
struct Loops {
  const char* instruction_set;
  /// If so, an element of a product that is not thin has the same bits in a block of any size.
  bool has_packed_product;
  TypedLoops<double> float64;
  TypedLoops<float> float32;
  TypedLoops<int64_t> int64;

  /// Four draws for each of at most `tile_size / 4` Philox blocks. Every set gives the same bits.
  void (*draw_normal)(double* draws, uint64_t key, uint32_t step, uint64_t first_block,
                      int64_t blocks);
  void (*draw_uniform)(double* draws, uint64_t key, uint32_t step, uint64_t first_block,
                       int64_t blocks);

  template <class T>
  const TypedLoops<T>& of() const {
    if constexpr (std::is_same_v<T, double>) {
      return float64;
    } else if constexpr (std::is_same_v<T, float>) {
      return float32;
    } else {
      return int64;
    }
  }
};

/// For any processor; on Arm it has NEON. Its product is Eigen's own.
extern const Loops loops_baseline;

/// The sets that this processor can run, the fastest first. The last is the baseline.
const std::vector<const Loops*>& supported_loops();

}  // namespace shardcheck
