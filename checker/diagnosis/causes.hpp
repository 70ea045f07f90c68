#pragma once

#include "checker/values/value_check.hpp"

namespace shardcheck {

/// The findings of a run, in order. A fault that is computed from an earlier one is only counted.
std::vector<Finding> find_causes(const ValueCheck& check, const ValueOutcome& outcome);

}  // namespace shardcheck
