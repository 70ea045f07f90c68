#pragma once

#include <span>

#include "core/program/executor.hpp"

namespace shardcheck {

/// Each member's result of a call whose messages agree. They are in the group's order, or a send
/// and then its receive. Members that get the same values get the same handle.
SmallVector<Tensor> collective_results(std::span<const Message* const> members, Device& device);

}  // namespace shardcheck
