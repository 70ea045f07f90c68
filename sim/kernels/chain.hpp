#pragma once

#include <span>

#include "core/ops/fused.hpp"
#include "core/tensor/elements.hpp"
#include "sim/vector/loops.hpp"

namespace shardcheck {

/// Walks the last value of some links, or with none the only leaf, in row-major order.
class ChainCursor {
 public:
  ChainCursor(const Loops& loops, std::span<const Chain::Link> links, DType compute,
              std::span<const Tensor> leaves, const Shape& shape);

  /// At most a tile of elements. `spare` has room for `count` rounded up to `loop_width`.
  template <class T>
  const T* read(int64_t first, int64_t count, T* spare) const;

 private:
  template <class T>
  const T* evaluate(int64_t first, int64_t count, T* result) const;

  const Loops& loops_;
  std::span<const Chain::Link> links_;
  DType compute_;
  SmallVector<ElementCursor> leaves_;
};

constexpr int64_t padded_count(int64_t count) {
  return (count + loop_width - 1) / loop_width * loop_width;
}

}  // namespace shardcheck
