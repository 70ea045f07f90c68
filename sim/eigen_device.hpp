#pragma once

#include "core/device.hpp"
#include "sim/vector/loops.hpp"

namespace shardcheck {

struct Chain;

/// The CPU. Results do not depend on the number of threads.
class EigenDevice final : public Device {
 public:
  explicit EigenDevice(const Loops& loops = *supported_loops().front()) : loops_(&loops) {}

  Tensor allocate(const TensorType& type) override { return Tensor::allocate(type); }
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override {
    launch_after(nullptr, op, operands, result);
  }

  /// The same for an instruction that ends a chain: see `fuse`.
  void launch_after(const Chain* chain, const Op& op, std::span<const Tensor> operands,
                    const Tensor& result);

 private:
  const Loops* loops_;
};

}  // namespace shardcheck
