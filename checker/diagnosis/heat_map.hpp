#pragma once

#include "checker/result/evidence.hpp"

namespace shardcheck {

HeatMap heat_map(const Tensor& got, const Tensor& expected, double bound);

}  // namespace shardcheck
