#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/base/finding.hpp"
#include "real/transport/wire.hpp"

namespace shardcheck::real {

/// A rank got a wrong result from a call in `group`.
struct WrongCall {
  std::string call;
  int rank = 0;
  GroupRanks group;
};

/// The fewest ranks that explain all of them: the only one that is ever wrong, or else those that
/// are in every group in which any is.
Finding blame_for(const std::vector<WrongCall>& wrong);

struct PairSpeed {
  int from = 0;
  int to = 0;
  bool crosses_machines = false;
  double bytes_a_second = 0;
};

/// Of the pairs within a machine and of those between machines, by whether they cross.
std::map<bool, double> median_speeds(const std::vector<PairSpeed>& pairs);

/// A sentence on each rank or pair that is several times slower than the median of its like.
std::vector<std::string> slow_links(const std::vector<PairSpeed>& pairs);

}  // namespace shardcheck::real
