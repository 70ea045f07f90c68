#pragma once

#include "compiler/eval/scope.hpp"

namespace shardcheck {

struct ExprSite;

/// Works out the plain values of `expr`, and adds its tensors to the site's graph.
Object evaluate(const Expr& expr, ExprSite& site);

/// The same where a bare name stands for itself, unless a module's argument binds it to words.
Object evaluate_word(const Expr& expr, ExprSite& site);

/// An expression that may give no tensor.
Object evaluate_constant(const Expr& expr, Scope& scope, const Spec& spec);

}  // namespace shardcheck
