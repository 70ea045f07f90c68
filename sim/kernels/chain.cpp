#include "sim/kernels/chain.hpp"

#include <algorithm>

#include "core/ops/refusals.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck {
namespace {

template <class T>
struct Scratch {
  std::vector<Tile<T>> tiles;
  std::vector<const T*> values;
};

}  // namespace

ChainCursor::ChainCursor(const Loops& loops, std::span<const Chain::Link> links, DType compute,
                         std::span<const Tensor> leaves, const Shape& shape)
    : loops_(loops), links_(links), compute_(compute) {
  leaves_.reserve(leaves.size());
  for (const Tensor& leaf : leaves) leaves_.emplace_back(leaf, shape);
}

// A null `result` leaves the elements in scratch.
template <class T>
const T* ChainCursor::evaluate(int64_t first, int64_t count, T* result) const {
  thread_local Scratch<T> of_thread;
  auto& [tiles, values] = of_thread;
  if (const size_t needed = leaves_.size() + links_.size(); tiles.size() < needed) {
    tiles.resize(needed);
    values.resize(needed);
  }
  const int64_t padded = padded_count(count);
  size_t value = 0;
  for (const ElementCursor& leaf : leaves_) {
    T* tile = tiles[value].data();
    const T* found = leaf.read(first, count, tile);
    if (padded != count) {
      if (found != tile) std::copy_n(found, count, tile);
      std::fill(tile + count, tile + padded, T(1));
    }
    values[value++] = padded == count ? found : tile;
  }
  for (const Chain::Link& link : links_) {
    const auto [a, b, c] = link.operands;
    T* into = result && &link == &links_.back() ? result : tiles[link.tile].data();
    if constexpr (std::is_integral_v<T>) {
      if (divides_integers(link.function)) refuse_zero_divisors({values[b], size_t(count)});
    }
    loops_.of<T>().map(link.function, into, values[a], values[b], values[c], padded);
    values[value++] = into;
  }
  return values[value - 1];
}

template <class T>
const T* ChainCursor::read(int64_t first, int64_t count, T* spare) const {
  if (links_.empty()) return leaves_[0].read(first, count, spare);
  with_arithmetic_type(compute_, [&](auto zero) {
    using Computed = decltype(zero);
    if constexpr (std::is_same_v<Computed, T>) {
      evaluate(first, count, spare);
    } else {
      const auto* values = evaluate<Computed>(first, count, nullptr);
      for (int64_t i = 0; i < count; ++i) spare[i] = convert<T>(values[i]);
    }
  });
  return spare;
}

template const double* ChainCursor::read(int64_t, int64_t, double*) const;
template const float* ChainCursor::read(int64_t, int64_t, float*) const;
template const int64_t* ChainCursor::read(int64_t, int64_t, int64_t*) const;

}  // namespace shardcheck
