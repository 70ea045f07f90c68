#pragma once

#include <functional>

#include "compiler/eval/written_call.hpp"
#include "compiler/spec/spec.hpp"
#include "core/base/finding.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// Every candidate of a small spec, and a few of a large one. It counts work and not seconds, so
/// that a report does not depend on the machine.
size_t affordable_tries(const MeshProgram& mesh, int training_steps);

/// Tries small changes to the spec's code. If one passes, it becomes the finding's fix.
void try_fixes(const Spec& spec, const WrittenCalls& calls, size_t most_tries,
               const std::function<bool(const Spec&)>& passes, Finding& cause);

}  // namespace shardcheck
