#pragma once

#include "core/program/program.hpp"

namespace shardcheck {

/// Rewrites a program to use fused kernels. Elementwise instructions are folded into the Map,
/// Reduce or Gather that reads them, which keeps every bit; long attentions become one kernel for
/// each pass, which rounds otherwise. The folded instructions leave the schedule, and calls never
/// change.
///
///   %2 = sub %0 %1
///   %3 = exp %2              becomes    %4 = fused sum dims=[1] of exp(sub($0, $1)) %0 %1
///   %4 = sum dims=[1] %3
void fuse(Program& program, int microbatches);

}  // namespace shardcheck
