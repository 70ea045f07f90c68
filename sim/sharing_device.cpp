#include "sim/sharing_device.hpp"

#include <algorithm>

#include "core/base/hash.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck {

SharingDevice::Work SharingDevice::work_of(const Op& op, std::span<const Tensor> operands,
                                           const Tensor& result) {
  if (ops_.empty() || ops_.back() != op) ops_.push_back(op);
  return {ops_.size() - 1, {operands.begin(), operands.end()}, result};
}

Tensor SharingDevice::compute(const Op& op, std::span<const Tensor> operands,
                              const TensorType& type) {
  uint64_t hash = mix_hash(hash_of(op), uint64_t(type.count()));
  for (const Tensor& operand : operands) hash = mix_hash(hash, uintptr_t(operand.identity()));
  // Other work with the same hash moves on to the next key.
  for (auto found = known_.find(hash); found != known_.end(); found = known_.find(++hash)) {
    const Work& work = found->second;
    if (std::ranges::equal(work.operands, operands) && ops_[work.op] == op &&
        work.result.type() == type) {
      return work.result;
    }
  }
  Tensor result = Device::compute(op, operands, type);
  known_.emplace(hash, work_of(op, operands, result));
  return result;
}

void SharingDevice::launch(const Op& op, std::span<const Tensor> operands, const Tensor& result) {
  queued_.push_back(work_of(op, operands, result));
}

void SharingDevice::flush() {
  constexpr int64_t least_task_elements = 1 << 13;
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      device_.launch(ops_[queued_[i].op], queued_[i].operands, queued_[i].result);
    }
  };
  if (const auto jobs = int64_t(queued_.size()); jobs < thread_count()) {
    run(0, jobs);  // Too few to go round, so each uses all the threads itself.
  } else {
    int64_t elements = 64 + queued_[0].result.count();
    for (const Tensor& operand : queued_[0].operands) elements += operand.count();
    parallel_ranges(jobs, 1 + least_task_elements / elements, run);
  }
  queued_.clear();
  known_.clear();
  ops_.clear();
}

}  // namespace shardcheck
