#pragma once

#include "compiler/eval/site.hpp"

namespace shardcheck {

/// Throws the InputError for a call of something that is no built-in function: a module in the
/// wrong place, a method, a function that only PyTorch has, or a misspelling.
[[noreturn]] void refuse_unknown_function(const Expr& call, const ExprSite& site);

}  // namespace shardcheck
