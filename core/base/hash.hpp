#pragma once

#include <cstddef>

namespace shardcheck {

inline size_t mix_hash(size_t seed, size_t value) {
  seed = (seed ^ value) * 0x9E3779B97F4A7C15;
  return seed ^ (seed >> 29);
}

}  // namespace shardcheck
