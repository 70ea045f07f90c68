#pragma once

#include "core/ops/device.hpp"
#include "sim/kernels/fused.hpp"

namespace shardcheck {

/// The CPU. Results do not depend on the number of threads.
class EigenDevice final : public Device {
 public:
  explicit EigenDevice(const Loops& loops = *supported_loops().front()) : loops_(&loops) {}

  Tensor allocate(const TensorType& type) override { return Tensor::allocate(type); }
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override {
    launch_fused(nullptr, op, operands, result);
  }

  /// The same for an instruction that others may have been folded into.
  void launch_fused(const Fused* fused, const Op& op, std::span<const Tensor> operands,
                    const Tensor& result);

 private:
  const Loops* loops_;
};

}  // namespace shardcheck
