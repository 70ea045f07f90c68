// Functions of plain values, and those that ask about the model around a step.
#include "compiler/eval/functions.hpp"
#include "compiler/eval/operators.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

using A = const Arguments&;

template <bool largest>
Object extreme(A a, ExprSite& site) {
  const Object::List& numbers = a["numbers"].list("the argument");
  if (a["numbers"].holds_tensor() || numbers.empty()) {
    throw InputError(
        text("{} takes one or more plain numbers", a.call().text),
        largest ? "for tensors, use amax or maximum" : "for tensors, use amin or minimum");
  }
  Object best = numbers[0];
  for (const Object& other : numbers) {
    if (binary_operator(largest ? ">" : "<", other, best, site.graph).truth()) best = other;
  }
  return best;
}

Object length(A a, ExprSite& /*site*/) {
  return a["x"].as<Value>() ? a.x().size(0) : int64_t(a["x"].list("the argument").size());
}

}  // namespace

Builtins plain_functions() {
  constexpr BuiltinTraits in_steps{.use = Use::steps};
  return {
      {"min", "numbers*", extreme<false>},
      {"max", "numbers*", extreme<true>},
      {"len", "x", length},
      {"collect",
       "pattern",
       [](A a, ExprSite& site) -> Object {
         return site.context->collect(a["pattern"].word("the pattern"));
       },
       {.use = Use::steps, .gives_earlier_steps = true}},
      {"microbatch", "", [](A, ExprSite& site) -> Object { return site.context->microbatch(); },
       in_steps},
      {"microbatches", "",
       [](A, ExprSite& site) -> Object { return site.context->microbatch_count(); }, in_steps},
      {"step", "", [](A, ExprSite& site) -> Object { return step_number(site.graph); }, in_steps}};
}

}  // namespace shardcheck
