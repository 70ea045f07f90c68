#include "sim/sharing_device.hpp"

#include <algorithm>

#include "core/base/hash.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck {

SharingDevice::Work SharingDevice::work_of(const Op& op, std::span<const Tensor> operands,
                                           const Tensor& result) {
  if (ops_.empty() || ops_.back() != op) ops_.push_back(op);
  return {.op = ops_.size() - 1, .operands = {operands.begin(), operands.end()}, .result = result};
}

template <class IsSame>
const Tensor* SharingDevice::find(uint64_t& hash, std::span<const Tensor> operands,
                                  const TensorType& type, const IsSame& is_same) const {
  hash = mix_hash(hash, uint64_t(type.count()));
  for (const Tensor& operand : operands) hash = mix_hash(hash, uintptr_t(operand.identity()));
  // Other work with the same hash moves on to the next key.
  for (auto found = known_.find(hash); found != known_.end(); found = known_.find(++hash)) {
    const Work& work = found->second;
    if (std::ranges::equal(work.operands, operands) && is_same(work) && work.result.type() == type)
      return &work.result;
  }
  return nullptr;
}

Tensor SharingDevice::compute(const Op& op, std::span<const Tensor> operands,
                              const TensorType& type) {
  uint64_t hash = hash_of(op);
  const auto is_same = [&](const Work& work) { return !work.kernel && ops_[work.op] == op; };
  if (const Tensor* known = find(hash, operands, type, is_same)) return *known;
  Tensor result = Device::compute(op, operands, type);
  known_.emplace(hash, work_of(op, operands, result));
  return result;
}

Tensor SharingDevice::compute_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                                    const TensorType& type) {
  uint64_t hash = kernel.index();
  const auto is_same = [&](const Work& work) { return work.kernel == &kernel; };
  if (const Tensor* known = find(hash, operands, type, is_same)) return *known;
  Tensor result = Device::compute_fused(kernel, operands, type);
  known_.emplace(hash, queued_.back());
  return result;
}

void SharingDevice::launch_fused(const FusedKernel& kernel, std::span<const Tensor> operands,
                                 const Tensor& result) {
  queued_.push_back(
      {.kernel = &kernel, .operands = {operands.begin(), operands.end()}, .result = result});
}

void SharingDevice::launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) {
  queued_.push_back(work_of(op, operands, result));
}

void SharingDevice::flush() {
  constexpr int64_t least_task_elements = 1 << 13;
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Work& work = queued_[i];
      if (work.kernel) {
        device_.launch_fused(*work.kernel, work.operands, work.result);
      } else {
        device_.launch(ops_[work.op], work.operands, work.result);
      }
    }
  };
  if (const auto count = int64_t(queued_.size()); count < thread_count()) {
    run(0, count);  // Too few to go round, so each uses all the threads itself.
  } else {
    int64_t elements = 64 + queued_[0].result.count();
    for (const Tensor& operand : queued_[0].operands) elements += operand.count();
    parallel_ranges(count, 1 + least_task_elements / elements, run);
  }
  queued_.clear();
  known_.clear();
  ops_.clear();
}

}  // namespace shardcheck
