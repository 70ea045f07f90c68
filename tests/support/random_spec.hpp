#pragma once

#include <string>

namespace shardcheck::testing {

/// A spec drawn from `seed`: a random graph on a random mesh, with random placements. Some have a
/// pipeline, microbatches or sharding. It has no hand-written code, so it must pass.
std::string random_spec(unsigned seed);

}  // namespace shardcheck::testing
