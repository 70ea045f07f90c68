#pragma once

/// Marks a function that the CPU and the GPU share. It is always inlined, because the CPU's loops
/// are compiled once for each instruction set, and the linker must not pick one copy for all.
#ifdef __CUDACC__
#define SHARDCHECK_SHARED __host__ __device__ __forceinline__
#else
#define SHARDCHECK_SHARED [[gnu::always_inline]] inline
#endif
