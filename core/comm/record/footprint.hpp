#pragma once

#include <cstdint>
#include <vector>

namespace shardcheck {

/// The bytes of a buffer that a tensor covers: a run of them, repeated along each strided dim.
struct Footprint {
  struct Repeat {
    int64_t count = 1;
    int64_t stride = 1;

    bool operator==(const Repeat&) const = default;
  };

  int64_t offset = 0;
  int64_t bytes = 0;
  std::vector<Repeat> repeats = {};  ///< The widest stride comes first.

  bool operator==(const Footprint&) const = default;
};

/// Whether they share a byte. Two halves of a matrix's columns interleave, and share none.
bool overlap(const Footprint& a, const Footprint& b);

}  // namespace shardcheck
