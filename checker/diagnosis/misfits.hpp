#pragma once

#include "compiler/compile.hpp"
#include "core/base/finding.hpp"

// What the compiler has seen to be wrong with a plan, in words.
namespace shardcheck {

Finding finding_of(const ShapeMisfit& misfit, const Mesh& mesh);
Finding finding_of(const ForbiddenCall& call, const Mesh& mesh);

}  // namespace shardcheck
