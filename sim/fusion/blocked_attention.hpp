#pragma once

#include "core/program/program.hpp"

namespace shardcheck {

/// Finds a rank's long attentions among its primitives, and puts a fused::Attention in place of
/// each pass. One whose scores a call or a probe reads is left alone, so the plan's calls never
/// change. Slots must be planned again afterwards.
void block_attentions(Program& program);

}  // namespace shardcheck
