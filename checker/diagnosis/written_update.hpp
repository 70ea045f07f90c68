#pragma once

#include "compiler/spec/spec.hpp"

namespace shardcheck {

/// If `finding` is of a param that `train.update` gives on the mesh and `train.optimizer` in the
/// reference, says so: the two may be meant to differ.
void explain_written_update(const Spec& spec, Finding& finding);

}  // namespace shardcheck
