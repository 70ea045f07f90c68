#pragma once

#include <cstddef>
#include <cstdint>

// The compiler's own attributes and built-ins, which no other folder spells out.

/// The CPU's loops are compiled once for each instruction set. What they share with other code must
/// be inlined, or the linker could pick one set's copy for all.
#define SHARDCHECK_ALWAYS_INLINE [[gnu::always_inline]]
#define SHARDCHECK_NEVER_INLINE [[gnu::noinline]]
#define SHARDCHECK_INLINE_CALLEES [[gnu::flatten]]

/// Marks a function that the CPU and the GPU share.
#ifdef __CUDACC__
#define SHARDCHECK_SHARED __host__ __device__ __forceinline__
#else
#define SHARDCHECK_SHARED SHARDCHECK_ALWAYS_INLINE inline
#endif

/// The same for a function that is too long to inline. Each file has a copy of its own.
#ifdef __CUDACC__
#define SHARDCHECK_SHARED_OUT_OF_LINE [[maybe_unused]] static __host__ __device__ __noinline__
#else
#define SHARDCHECK_SHARED_OUT_OF_LINE [[maybe_unused]] SHARDCHECK_NEVER_INLINE static
#endif

namespace shardcheck {

SHARDCHECK_ALWAYS_INLINE inline void prefetch_to_read(const void* address) {
  __builtin_prefetch(address);
}

SHARDCHECK_ALWAYS_INLINE inline void prefetch_to_write(const void* address) {
  __builtin_prefetch(address, 1);
}

// Each stores the result, wrapped round, and says whether it was too large.
inline bool add_overflows(int64_t a, int64_t b, int64_t& result) {
  return __builtin_add_overflow(a, b, &result);
}

inline bool subtract_overflows(int64_t a, int64_t b, int64_t& result) {
  return __builtin_sub_overflow(a, b, &result);
}

inline bool multiply_overflows(int64_t a, int64_t b, int64_t& result) {
  return __builtin_mul_overflow(a, b, &result);
}

}  // namespace shardcheck
