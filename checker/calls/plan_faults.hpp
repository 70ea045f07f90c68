#pragma once

#include <optional>

#include "core/base/finding.hpp"

namespace shardcheck {

struct Compiled;

/// The hang or mismatch of a plan's calls. Throws the spec's error, if that is what stops them.
std::optional<Finding> find_fault_in_calls(const Compiled& compiled);

}  // namespace shardcheck
