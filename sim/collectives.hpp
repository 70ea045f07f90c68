#pragma once

#include <span>
#include <vector>

#include "core/executor.hpp"

namespace shardcheck {

/// Each member's result of a call whose messages agree. They are in the group's order, or a send
/// and then its receive. Members that get the same values get the same handle.
std::vector<Tensor> collective_results(std::span<const Message* const> members, Device& device);

}  // namespace shardcheck
