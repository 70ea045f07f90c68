#pragma once

#include <cstdint>

namespace shardcheck {

/// How several values become one: along a dim of a tensor, or over the ranks of a group.
enum class Reduction : uint8_t { sum, avg, max, min };

constexpr bool adds(Reduction op) { return op == Reduction::sum || op == Reduction::avg; }

}  // namespace shardcheck
