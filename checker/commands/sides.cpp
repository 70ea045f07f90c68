#include "checker/commands/sides.hpp"

#include <algorithm>

namespace shardcheck {

void Coverage::leave_out(const std::string& name, const std::string& why, bool matters) {
  Gap& gap = gaps[why];
  gap.matters = gap.matters || matters;
  if (std::ranges::find(gap.names, name) == gap.names.end()) gap.names.push_back(name);
}

std::optional<double> given_bound(const CompareOptions& options, double magnitude) {
  if (!options.atol && !options.rtol) return std::nullopt;
  return options.atol.value_or(0) + options.rtol.value_or(0) * magnitude;
}

DType coarsest_type(const std::vector<RecordedTensor>& tensors, DType so_far) {
  for (const RecordedTensor& held : tensors) {
    for (const DType type : {held.probe.type.dtype, held.precision}) {
      if (epsilon(type) > epsilon(so_far)) so_far = type;
    }
  }
  return so_far;
}

int microbatch_count(const std::vector<RecordedTensor>& tensors) {
  int count = 0;
  for (const RecordedTensor& held : tensors)
    count = std::max(count, held.first->microbatch.value_or(-1) + 1);
  return count;
}

std::span<const RecordedCall> calls_of_steps(const RankRecord& own, int first, int end) {
  return {std::ranges::lower_bound(own.calls, first, {}, &RecordedCall::step),
          std::ranges::lower_bound(own.calls, end, {}, &RecordedCall::step)};
}

}  // namespace shardcheck
