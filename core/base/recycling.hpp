#pragma once

#include <cstddef>
#include <vector>

// Every instruction of every rank makes and drops a few small blocks: shapes, handles and, with
// many ranks, the pieces themselves. Each thread keeps the dropped ones, so a warm run leaves the
// heap alone.
namespace shardcheck {

/// Throws std::bad_alloc.
void* take_block(size_t bytes);

/// `bytes` is what the block was taken with. Any thread may return it.
void return_block(void* block, size_t bytes) noexcept;

template <class T>
struct Recycling {
  using value_type = T;

  Recycling() = default;
  template <class Other>
  Recycling(const Recycling<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* block, size_t count) {
    return_block(static_cast<void*>(block), count * sizeof(T));
  }
  bool operator==(const Recycling&) const = default;
};

template <class T>
using RecycledVector = std::vector<T, Recycling<T>>;

}  // namespace shardcheck
