#include "checker/commands/sides.hpp"

#include <algorithm>

namespace shardcheck {

void Coverage::leave_out(const std::string& name, const std::string& why, bool matters) {
  Gap& gap = gaps[why];
  gap.matters = gap.matters || matters;
  if (std::ranges::find(gap.names, name) == gap.names.end()) gap.names.push_back(name);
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
    count = std::max(count, held.first->id.microbatch.value_or(-1) + 1);
  return count;
}

}  // namespace shardcheck
