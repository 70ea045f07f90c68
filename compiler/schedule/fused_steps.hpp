#pragma once

#include "compiler/expand/plan.hpp"

namespace shardcheck {

/// Marks the temporaries of the steps that `train.fused` names as taking no memory. What the
/// backward pass needs of them then keeps the step's inputs alive instead. No instruction changes.
///
/// A product or a call is never part of such a kernel, so its operands and result stay stored.
void fuse_steps(MeshProgram& programs, const Plan& plan);

}  // namespace shardcheck
