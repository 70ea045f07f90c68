#include "real/cuda/launch_kind.hpp"

namespace shardcheck::real::gpu {

cudaError_t launch(cudaStream_t stream, int64_t count, const Kernel& kernel,
                   const Buffers& buffers) {
  const void* one = std::visit([](const auto& held) -> const void* { return &held; }, kernel);
  return launch_kind(stream, count, kernel.index(), one, buffers);
}

}  // namespace shardcheck::real::gpu
