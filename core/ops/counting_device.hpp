#pragma once

#include <algorithm>
#include <memory>

#include "core/ops/device.hpp"

namespace shardcheck {

/// A device that computes nothing and only counts the bytes of live tensors. Running a program on
/// it gives the memory that the program needs. Its tensors have no data.
class CountingDevice : public Device {
 public:
  Tensor allocate(const TensorType& type) override { return counted(type); }
  void launch(const Op& /*op*/, std::span<const Tensor> /*operands*/,
              const Tensor& /*result*/) override {}

  bool has_values() const override { return false; }

  /// It counts for the CPU, which stores nothing within a fused kernel.
  bool fuses() const override { return true; }
  void launch_fused(const FusedKernel& /*kernel*/, std::span<const Tensor> /*operands*/,
                    const Tensor& /*result*/) override {}

  double live() const { return *live_; }
  double peak() const { return peak_; }

 protected:
  Tensor counted(const TensorType& type) {
    const auto bytes = double(type.bytes());
    *live_ += bytes;
    peak_ = std::max(peak_, *live_);
    return {type, {static_cast<std::byte*>(nullptr), [live = live_, bytes](std::byte* /*unused*/) {
                     *live -= bytes;
                   }}};
  }

 private:
  std::shared_ptr<double> live_ = std::make_shared<double>(0);  // Tensors may outlive the device.
  double peak_ = 0;
};

}  // namespace shardcheck
