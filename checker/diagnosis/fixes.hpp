#pragma once

#include <functional>

#include "compiler/compile.hpp"

namespace shardcheck {

/// Tries small changes to the spec's code, for at most `seconds`. If one passes, it becomes the
/// finding's fix.
void try_fixes(const Spec& spec, const WrittenCalls& calls, double seconds,
               const std::function<bool(const Spec&)>& passes, Finding& cause);

}  // namespace shardcheck
