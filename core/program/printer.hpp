#pragma once

#include <string>

#include "core/program/program.hpp"

// Programs as text, for tests and for debugging. core/program/program.hpp has an example.
namespace shardcheck {

/// "exp", "sum dims=[0, 2]", "contract ab,bc->ac"
std::string to_string(const Op& op);

/// "all_gather(tp) dim=1". A call that is grouped with the next ends in `&`.
std::string to_string(const Call& call, const Mesh& mesh);

/// Each distinct program, with a line for each issue: `%RESULT = ACTION %OPERANDS : TYPE`. With
/// microbatches, `%3.1` is register 3 of microbatch 1. A line `# STEP: OP` stands where the spec's
/// call does in lists of ops.
std::string to_string(const MeshProgram& programs);

}  // namespace shardcheck
