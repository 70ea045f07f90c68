#pragma once

#include "real/cuda/kernels.hpp"

namespace shardcheck::real::gpu {

/// `launch`, for the alternative of Kernel that has the index `kind`. nvcc cannot read libc++, with
/// which the rest of a wheel is built, so no type of the C++ library may cross this call.
cudaError_t launch_kind(cudaStream_t stream, int64_t count, size_t kind, const void* kernel,
                        const Buffers& buffers);

}  // namespace shardcheck::real::gpu
