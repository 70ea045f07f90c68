#pragma once

#include "compiler/partition/spmd.hpp"

namespace shardcheck {

/// Groups like calls that gather params or reduce their gradients into buckets. A bucket closes
/// once its whole tensors have `bucket_bytes`, so it is the same on every rank and for every mesh.
void fill_buckets(SpmdProgram& program, double bucket_bytes);

}  // namespace shardcheck
