#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <vector>

#include "core/ops/device.hpp"

namespace shardcheck {

/// Collects one instruction's work from many ranks. The same op on the same tensors is done once,
/// and the rest is spread over the threads. No result may be read before `flush`.
class SharingDevice final : public Device {
 public:
  explicit SharingDevice(Device& device) : device_(device) {}

  Tensor compute(const Op& op, std::span<const Tensor> operands, const TensorType& type) override;
  Tensor allocate(const TensorType& type) override { return device_.allocate(type); }
  void launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) override;

  bool fuses() const override { return device_.fuses(); }
  Tensor compute_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                       const TensorType& type) override;
  void launch_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                    const Tensor& result) override;

  void flush();

 private:
  struct Work {
    size_t op = 0;                        // In `ops_`, unless there is a `kernel`.
    const FusedKernel* kernel = nullptr;  // Ranks that share a program share its address.
    SmallVector<Tensor> operands;
    Tensor result;
  };

  Work work_of(const Op& op, std::span<const Tensor> operands, const Tensor& result);

  /// The result of known work that `is_same`, or null; then `hash` becomes a key that is free.
  template <class IsSame>
  const Tensor* find(uint64_t& hash, std::span<const Tensor> operands, const TensorType& type,
                     const IsSame& is_same) const;

  Device& device_;
  std::vector<Op> ops_;  // Copying one may allocate, so ranks with the same op share a copy.
  boost::unordered_flat_map<uint64_t, Work> known_;  // By a hash of the op, operands and size.
  std::vector<Work> queued_;
};

}  // namespace shardcheck
