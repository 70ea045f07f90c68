#pragma once

#include <deque>

#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// The forward passes that a stage runs, if it has as many, before it takes turns with backward
/// ones.
int warm_up_passes(Schedule schedule, int stage, int stages, int chunks, int microbatches);

/// The order in which a stage means to run its passes. For 1F1B on the first of two stages, it is
/// 0F0 0F1 0B0 0F2 0B1 0B2.
std::deque<Pass> order_on_stage(const Pipeline& pipeline, int stage, int stages, int microbatches);

}  // namespace shardcheck
