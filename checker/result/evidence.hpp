#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/mesh/placement.hpp"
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
  std::vector<Cuts> cuts = {};  ///< Of each dim among the ranks, where that is known.
};

/// A box in the drawing of a hang, whose ranks wait in `call` for those of the next box. If the
/// last box has a call, it waits for the first; if it has none, its ranks have ended.
struct DrawnWait {
  std::string ranks;
  std::string call = {};
};

/// Ranks of a real job that wait in one call.
struct JobWait {
  std::vector<int> waiters;
  std::string call;
  std::vector<int> awaited = {};  ///< Empty if that is not known.
};

/// What a report may draw of a finding.
struct Evidence {
  HeatMap heat = {};
  std::vector<DrawnWait> waits = {};
  std::vector<JobWait> job_waits = {};
  std::map<int, std::string> host_of_rank = {};
};

}  // namespace shardcheck
