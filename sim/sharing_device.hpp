#pragma once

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

  void flush();

 private:
  struct Work {
    size_t op = 0;  // In `ops_`.
    RecycledVector<Tensor> operands;
    Tensor result;
    size_t hash = 0;
    size_t next_in_bucket = 0;
  };

  Work work_of(const Op& op, std::span<const Tensor> operands, const Tensor& result);
  size_t& bucket(size_t hash) { return buckets_[hash % buckets_.size()]; }

  Device& device_;
  std::vector<Op> ops_;  // Copying one may allocate, so ranks with the same op share a copy.
  std::vector<Work> known_;
  std::vector<Work> queued_;
  std::vector<size_t> buckets_ = std::vector<size_t>(4096);  // An index into `known_`, plus 1.
};

}  // namespace shardcheck
