#pragma once

#include "core/program/program.hpp"

namespace shardcheck {

/// A ScatterAdd of one value into each row, as in a cross entropy's gradient, is a `where` on the
/// row's positions. This rewrites those of at least `least_bytes` so, since that form can be fused
/// and never stores the zeros. Slots must be planned again afterwards.
void spell_out_one_hots(Program& program, int64_t least_bytes);

}  // namespace shardcheck
