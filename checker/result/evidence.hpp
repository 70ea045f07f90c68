#pragma once

#include <string>
#include <vector>

#include "core/tensor/tensor.hpp"

namespace shardcheck {

/// A tensor's errors, with its last dim across and all the others down. Each cell has the largest
/// of the elements that it covers.
struct HeatMap {
  Shape shape = {};
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<double> errors = {};
  double bound = 0;
};

/// Each waits for the next. In a cycle the last waits for the first; else it has no call, and has
/// ended.
struct Wait {
  std::string ranks;
  std::string call = {};
};

/// What a report may draw of a finding.
struct Evidence {
  HeatMap heat = {};
  std::vector<Wait> waits = {};
};

}  // namespace shardcheck
