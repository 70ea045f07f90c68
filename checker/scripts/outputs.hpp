#pragma once

#include "checker/scripts/against_reference.hpp"

namespace shardcheck::scripts {

/// Looks for each row of the mesh's outputs among the reference's rows of that module and step.
///
/// An output is left out if its rows are not as long as the reference's, as a shard's are not. One
/// that is padded otherwise, or that does not grow with the batch, can only locate a fault.
void compare_outputs(const ScriptRun& mesh, const ScriptRun& reference, Agreement& agreement);

/// How many streams of data the reference has joined in a step.
int stream_count(const ScriptRun& reference, int step);

}  // namespace shardcheck::scripts
