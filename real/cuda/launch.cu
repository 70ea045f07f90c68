// The only file that nvcc compiles.
#include "real/cuda/launch_kind.hpp"

namespace shardcheck::real::gpu {
namespace {

// Without __grid_constant__, each thread would copy the views to index them.
template <class One>
__global__ __launch_bounds__(threads_in_block) void for_each_index(
    int64_t count, const One kernel, const __grid_constant__ Buffers buffers) {
  const int64_t stride = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride)
    run_index(kernel, buffers, i);
}

template <size_t Kind = 0, class Visitor>
void visit_kind(size_t kind, const void* kernel, const Visitor& visitor) {
  if constexpr (Kind < std::variant_size_v<Kernel>) {
    if (kind != Kind) return visit_kind<Kind + 1>(kind, kernel, visitor);
    visitor(*static_cast<const std::variant_alternative_t<Kind, Kernel>*>(kernel));
  }
}

}  // namespace

cudaError_t launch_kind(cudaStream_t stream, int64_t count, size_t kind, const void* kernel,
                        const Buffers& buffers) {
  const auto blocks = unsigned(blocks_for(count));
  cudaGetLastError();  // A library may have left one behind, from a call that it expected to fail.
  visit_kind(kind, kernel, [&](const auto& one) {
    for_each_index<<<blocks, threads_in_block, 0, stream>>>(count, one, buffers);
  });
  return cudaGetLastError();
}

}  // namespace shardcheck::real::gpu
