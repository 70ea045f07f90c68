#include "checker/commands/sides.hpp"

#include <algorithm>
#include <cmath>

#include "checker/values/huge_elements.hpp"

namespace shardcheck {

void Coverage::leave_out(const std::string& name, const std::string& why, bool matters) {
  Gap& gap = gaps[why];
  gap.matters = gap.matters || matters;
  if (std::ranges::find(gap.names, name) == gap.names.end()) gap.names.push_back(name);
}

void Coverage::note_doubt(const Ruling& ruling, int step) {
  if (!doubt && ruling.is_in_doubt()) doubt = ruling.doubt(step);
}

std::map<int, double> largest_gradients(const std::vector<RecordedTensor>& tensors) {
  std::map<int, double> by_step;
  for (const RecordedTensor& held : tensors) {
    if (!held.probe.is_gradient() || !held.is_whole || !held.fits) continue;
    double& largest = by_step[held.first->step];
    if (const double size = ordinary_magnitude(held.assembled()); std::isfinite(size))
      largest = std::max(largest, size);
  }
  return by_step;
}

DType coarsest_type(const std::vector<RecordedTensor>& tensors, DType so_far) {
  for (const RecordedTensor& held : tensors)
    so_far = coarser(so_far, coarser(held.probe.type.dtype, held.precision));
  return so_far;
}

int microbatch_count(const std::vector<RecordedTensor>& tensors) {
  int count = 0;
  for (const RecordedTensor& held : tensors)
    count = std::max(count, held.first->id.microbatch.value_or(-1) + 1);
  return count;
}

}  // namespace shardcheck
