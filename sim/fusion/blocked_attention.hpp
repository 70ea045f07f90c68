#pragma once

#include <map>

#include "core/program/program.hpp"
#include "sim/kernels/fused.hpp"

namespace shardcheck {

/// Finds a rank's long attentions among its primitives, and puts one instruction in place of each
/// pass. It gives those by their numbers. One whose scores a call or a probe reads is left alone,
/// so the plan's calls never change. Slots must be planned again afterwards.
std::map<int, Attention> block_attentions(Program& program);

}  // namespace shardcheck
