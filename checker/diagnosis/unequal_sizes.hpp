#pragma once

#include "core/base/finding.hpp"
#include "core/program/message.hpp"

namespace shardcheck {

Finding finding_of(const UnequalSizes& sizes, const MeshProgram& programs);

}  // namespace shardcheck
