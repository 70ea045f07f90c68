#pragma once

#include "compiler/partition/emitter.hpp"

// The rows of a `dispatch` on a mesh. Every rank has a fixed number of them, of which the last are
// padding, so programs stay straight lines. They lie in one of two ways, and the routed cuts of a
// placement say which:
//
//   - with their tokens: each rank has sorted its own slots by expert;
//   - with their experts: an all_to_all, whose sizes come from data, has brought each rank the rows
//     of its experts, from the ranks that differ from it only on the axes that cut those.
//
// Padding holds anything, so whatever reads across rows must mask it.
namespace shardcheck {

/// Sorts the slots of the node::Route `node`, and gives its value. `ids` has only cuts.
PlacedValue begin_routing(Emitter& emitter, int node, const PlacedValue& ids);

/// The cuts of the rows when `expert_axes` cut the experts. With none, they are with their tokens,
/// and if those are not cut, nor are the rows.
const Cuts& routed_cuts(Emitter& emitter, int route, const Axes& expert_axes);

Axes expert_axes_of(const Cuts& cuts);

/// The expert of each row that has these routed cuts.
PlacedValue experts_of_rows(Emitter& emitter, const Cuts& cuts);

/// For a node::Dispatch and a node::Undispatch. Slots are cut as the ids, and rows are with their
/// tokens.
PlacedValue slots_to_rows(Emitter& emitter, int route, const PlacedValue& slots);
PlacedValue rows_to_slots(Emitter& emitter, int route, const PlacedValue& rows);

/// Undoes the routed cuts of `dim`. The rows go back to their tokens, and unless `stay_routed`, to
/// their places in the whole dim. It may leave a partial sum.
PlacedValue unroute(Emitter& emitter, PlacedValue x, int dim, bool stay_routed);

/// Gives `dim` routed `cuts`. It must be whole, or with the tokens of the same route.
PlacedValue reroute(Emitter& emitter, PlacedValue x, int dim, const Cuts& cuts);

/// `x`, with `value` in the padding of its routed `dim`.
PlacedValue masked(Emitter& emitter, const PlacedValue& x, int dim, double value);

/// Gives a probe whose placement has routed cuts plain ones, and says what they stand for.
void describe_routed_dims(const Emitter& emitter, Probe& probe);

}  // namespace shardcheck
