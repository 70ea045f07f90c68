#include "sim/eigen_device.hpp"

#include <stdexcept>

#include "sim/kernels/kernels.hpp"

namespace shardcheck {

void EigenDevice::launch_fused(const Fused* fused, const Op& op, std::span<const Tensor> operands,
                               const Tensor& result) {
  if (result.count() == 0) return;
  const kernels::Job job{*loops_, operands, result, std::get_if<Chain>(fused)};
  if (const auto* attention = std::get_if<Attention>(fused)) return kernels::run(*attention, job);
  std::visit(
      [&](const auto& primitive) {
        if constexpr (requires { kernels::run(primitive, job); }) {
          kernels::run(primitive, job);
        } else {
          throw std::logic_error("a view has no kernel");
        }
      },
      op);
}

}  // namespace shardcheck
