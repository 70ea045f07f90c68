#pragma once

#include "core/ops/device.hpp"
#include "sim/vector/loops.hpp"

namespace shardcheck {

/// The CPU. Results do not depend on the number of threads.
class EigenDevice final : public Device {
 public:
  explicit EigenDevice(const Loops& loops = *supported_loops().front()) : loops_(&loops) {}

  Tensor allocate(const TensorType& type) override { return Tensor::allocate(type); }
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override;

  bool fuses() const override { return true; }
  void launch_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                    const Tensor& result) override;

 private:
  const Loops* loops_;
};

}  // namespace shardcheck
