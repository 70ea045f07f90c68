#pragma once

#include "checker/result/plan_summary.hpp"
#include "compiler/compile.hpp"

namespace shardcheck {

/// What a device needs to hold `live` bytes of tensors: also the allocator's slack, the CUDA
/// context and NCCL's buffers.
double device_memory(const Hardware& hardware, double live, int communicators);

/// For a spec with `hardware`, whose plan has been summarised and does not hang.
Estimate estimate_plan(const Spec& spec, const Compiled& compiled, const PlanSummary& plan);

}  // namespace shardcheck
