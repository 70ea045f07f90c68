#pragma once

#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// If `finding` is of a param that steps update on the mesh and an optimizer in the reference, says
/// so: the two may be meant to differ. It also knows a Muon that orthogonalises each shard alone.
void explain_written_update(const Spec& spec, Finding& finding);

}  // namespace shardcheck
