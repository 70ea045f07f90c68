#pragma once

#include "checker/values/judge.hpp"
#include "core/base/finding.hpp"

namespace shardcheck {

/// Says what is wrong with a tensor, by putting its pieces together in other ways and fitting a
/// constant: whatever then equals the reference names the fault.
Finding diagnose_pieces(const Ruling& fault, int step);

}  // namespace shardcheck
