#pragma once

#include <functional>

#include "checker/result/result.hpp"
#include "compiler/compile.hpp"

namespace shardcheck {

/// A step that mixes rows, such as a sum over the batch, has microbatches that cannot be joined
/// into the whole batch's tensor, so the usual check leaves it out. A fault in it still shows in
/// the loss, if that is computed from it, and then it only gets a note. Otherwise `check` is given
/// the spec with a reference that runs the same microbatches, and what it finds is added to
/// `result`. Throws Unavailable if that check cannot be made.
void check_unjoined_steps(const Spec& spec, const Compiled& compiled,
                          const std::function<Result(const Spec&)>& check, Result& result);

}  // namespace shardcheck
