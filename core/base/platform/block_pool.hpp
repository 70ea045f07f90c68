#pragma once

#include <cstddef>

// Private to allocate_host. With many ranks the pieces are small and short-lived, so each thread
// keeps the blocks that it drops, and a warm run takes its buffers from them.
namespace shardcheck::block_pool {

/// Throws std::bad_alloc.
void* take_block(size_t bytes);

/// `bytes` is what the block was taken with. Any thread may return it.
void return_block(void* block, size_t bytes) noexcept;

/// For the count of a buffer's owners, which lives as long as the buffer.
template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { return_block(block, count * sizeof(T)); }
  bool operator==(const Allocator&) const = default;
};

}  // namespace shardcheck::block_pool
