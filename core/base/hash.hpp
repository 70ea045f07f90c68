#pragma once

#include <cstdint>

namespace shardcheck {

/// 64 bits wide on every platform, as nudged runs scale it to a number between -1 and 1.
inline uint64_t mix_hash(uint64_t seed, uint64_t value) {
  seed = (seed ^ value) * 0x9E3779B97F4A7C15;
  return seed ^ (seed >> 29);
}

}  // namespace shardcheck
