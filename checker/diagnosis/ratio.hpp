#pragma once

#include <string>

namespace shardcheck {

/// "4", "1/4", "1.25". Near 1 it goes on to the digits that differ: "0.99999997".
std::string as_ratio(double factor);

}  // namespace shardcheck
