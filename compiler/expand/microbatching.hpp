#pragma once

#include <map>
#include <memory>

#include "compiler/expand/batch_layout.hpp"
#include "compiler/expand/expansion.hpp"

namespace shardcheck {

/// How the batch is cut into microbatches, and how their tensors relate to the full batch's.
class Microbatching {
 public:
  using Rows = std::shared_ptr<const std::vector<Segments>>;

  Microbatching(const Spec& spec, const ExpandOptions& options, const DataBuilder& data);

  int count() const { return count_; }
  Rows rows(int64_t batch);

  /// Says in `probe` how one microbatch's `step`, or its gradient, is to be compared.
  void relate(Probe& probe, const std::string& step);

  /// See StepContext::full_batch_numbers.
  Value full_batch_numbers(Value x, Value numbers, uint64_t key, int microbatch);

 private:
  const Spec& spec_;
  const Expansion* full_batch_;
  int count_ = 1;
  Cuts cuts_;  // Of every input's dim 0, on the spec's mesh.
  std::vector<std::optional<BatchLayout>> layouts_;
  std::map<int64_t, Rows> rows_;
};

}  // namespace shardcheck
