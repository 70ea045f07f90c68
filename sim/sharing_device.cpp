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
  size_t hash = hash_of(op);
  for (const Tensor& operand : operands) hash = mix_hash(hash, size_t(operand.identity()));
  for (size_t at = bucket(hash); at != 0; at = known_[at - 1].next_in_bucket) {
    const Work& work = known_[at - 1];
    if (work.hash == hash && std::ranges::equal(work.operands, operands) && ops_[work.op] == op &&
        work.result.type() == type) {
      return work.result;
    }
  }
  Tensor result = Device::compute(op, operands, type);
  Work& work = known_.emplace_back(work_of(op, operands, result));
  work.hash = hash;
  work.next_in_bucket = bucket(hash);
  bucket(hash) = known_.size();
  if (known_.size() > 2 * buckets_.size()) {
    buckets_.assign(4 * known_.size(), 0);
    for (size_t i = 0; i < known_.size(); ++i) {
      known_[i].next_in_bucket = bucket(known_[i].hash);
      bucket(known_[i].hash) = i + 1;
    }
  }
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
  for (const Work& work : known_) bucket(work.hash) = 0;
  known_.clear();
  ops_.clear();
}

}  // namespace shardcheck
