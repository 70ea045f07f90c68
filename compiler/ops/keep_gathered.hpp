#pragma once

#include <cstdint>

namespace shardcheck {

/// How long a param stays whole once sharding level 3 has gathered it.
enum class KeepGathered : uint8_t {
  no,              ///< For one pass, forward or backward.
  until_backward,  ///< From a microbatch's forward pass to its backward pass.
  for_step,        ///< For all microbatches, whose gradients are then reduced together.
};

}  // namespace shardcheck
