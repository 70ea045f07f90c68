#pragma once

#include "real/cuda/kernels.hpp"

namespace shardcheck::test_double::ptx {

/// Holds the threads that run from now on to these buffers, which must lie in device memory. They
/// may read within any of them, and write the elements of the result. If one writes an element, no
/// other may read or write it.
void watch_accesses(const real::gpu::Buffers& buffers);

}  // namespace shardcheck::test_double::ptx
