#pragma once

#include "compiler/partition/emitter.hpp"

namespace shardcheck {

/// Moves `x` to any other placement of the same tensor. `reason` goes on each collective.
Held redistribute(Emitter& emitter, Held x, const Placement& target, const char* reason);

/// The sum of `terms`, with as little traffic as it can. Where they are cut in different ways, they
/// meet as `meeting` is cut.
Held add_all(Emitter& emitter, const std::vector<Held>& terms, const Placement& meeting,
             const char* reason);

}  // namespace shardcheck
