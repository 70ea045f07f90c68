#pragma once

#include "checker/values/value_check.hpp"

namespace shardcheck {

/// Says what is wrong with a tensor, by putting its pieces together in other ways and fitting a
/// constant: whatever then equals the reference names the fault.
Finding diagnose_pieces(const Fault& fault, int step);

}  // namespace shardcheck
