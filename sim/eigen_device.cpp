#include "sim/eigen_device.hpp"

#include <stdexcept>

#include "sim/kernels/kernels.hpp"

namespace shardcheck {

void EigenDevice::launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) {
  if (result.count() == 0) return;
  const kernels::KernelArgs args{
      .device = *this, .loops = *loops_, .operands = operands, .result = result};
  std::visit(
      [&]<class Primitive>(const Primitive& primitive) {
        if constexpr (op::View<Primitive>) {
          throw std::logic_error("a view has no kernel");
        } else {
          kernels::run(primitive, args);
        }
      },
      op);
}

void EigenDevice::launch_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                               const Tensor& result) {
  if (result.count() == 0) return;
  const kernels::KernelArgs args{
      .device = *this, .loops = *loops_, .operands = operands, .result = result};
  std::visit([&](const auto& kind) { kernels::run(kind, args); }, kernel);
}

}  // namespace shardcheck
