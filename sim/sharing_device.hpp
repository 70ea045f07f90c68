#pragma once

#include <deque>
#include <vector>

#include "core/device.hpp"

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
  // Entries are kept for reuse, so that a rank's instruction allocates nothing here.
  struct Work {
    Op op;
    std::vector<Tensor> operands;
    Tensor result;
    size_t hash = 0;
    size_t next_in_bucket = 0;
  };

  class WorkList {
   public:
    Work& add(const Op& op, std::span<const Tensor> operands, const Tensor& result);
    Work& operator[](size_t i) { return entries_[i]; }
    size_t size() const { return used_; }
    void clear();

   private:
    std::deque<Work> entries_;
    size_t used_ = 0;
  };

  size_t& bucket(size_t hash) { return buckets_[hash % buckets_.size()]; }

  Device& device_;
  WorkList known_;
  WorkList queued_;
  std::vector<size_t> buckets_ = std::vector<size_t>(4096);  // An index into `known_`, plus 1.
};

}  // namespace shardcheck
