#pragma once

#include "compiler/partition/emitter.hpp"

namespace shardcheck {

/// Moves `x` to any other placement of the same tensor. `reason` goes on each collective.
PlacedValue redistribute(Emitter& emitter, PlacedValue x, const Placement& target,
                         const char* reason);

/// The sum of `terms`, with as little traffic as it can. Where they are cut in different ways, they
/// meet as `meeting` is cut.
PlacedValue add_all(Emitter& emitter, const std::vector<PlacedValue>& terms,
                    const Placement& meeting, const char* reason);

/// For a value that leaves its stage or its microbatch, where alone its route is known.
PlacedValue without_routed_cuts(Emitter& emitter, PlacedValue x);

}  // namespace shardcheck
