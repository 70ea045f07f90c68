#pragma once

#include <cstddef>

// Private to allocate_host. With many ranks the pieces are small and short-lived, so each thread
// keeps the blocks that it drops, and a warm run takes its buffers from them.
namespace shardcheck::block_pool {

/// Throws std::bad_alloc.
void* take_block(size_t bytes);

/// `bytes` is what the block was taken with. Any thread may return it.
void return_block(void* block, size_t bytes) noexcept;

}  // namespace shardcheck::block_pool
