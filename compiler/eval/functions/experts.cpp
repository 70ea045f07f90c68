// The functions of a mixture of experts that drops no token.
#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "compiler/ops/routing.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

Object send_to_experts(const Arguments& a, ExprSite& /*site*/) {
  const Value x = a.x();
  const Value ids = a.tensor("ids");
  const int64_t experts = a.integer("experts");
  constexpr int64_t most_experts = 1 << 20;
  if (experts < 1 || experts > most_experts)
    throw InputError(text("`experts` must be from 1 to {}, not {}", most_experts, experts));
  const bool repeats_tokens = ids.ndim() == x.ndim();
  if (ids.ndim() == 0 || (!repeats_tokens && ids.ndim() + 1 != x.ndim()) ||
      !std::equal(x.shape().begin(), x.shape().end() - 1, ids.shape().begin())) {
    throw InputError(text("dispatch cannot take tokens of shape {} with ids of shape {}", x.shape(),
                          ids.shape()),
                     "the tokens are [..., features], and the ids [..., top_k] or [...]");
  }
  const Value slots = repeats_tokens ? unsqueeze(x, -2) : x;
  return dispatch(slots, route(ids, experts, slots), repeats_tokens);
}

RowSource source_or_refusal(const Arguments& a, const char* name, const char* hint) {
  const Value x = a.x();
  if (x.ndim() != 2)
    throw InputError(a.location("x"), text("this takes [rows, features], not {}", x.shape()));
  const std::optional<RowSource> source = source_of_rows(a.tensor(name));
  if (!source)
    throw InputError(a.location(name),
                     "these rows do not come from `dispatch`, so their experts are not known",
                     hint);
  if (source->route.size(0) != x.size(0))
    throw InputError(text("{} were dispatched, but this has {}",
                          counted(source->route.size(0), "row"), x.size(0)));
  return *source;
}

// Rows beyond the sizes get a group that is out of range.
Value groups_of_sizes(Value sizes, Value x, Value weight) {
  if (!is_integer(sizes.dtype()) || sizes.shape() != Shape{weight.size(0)}) {
    throw InputError(text("`sizes` must be an integer for each of {}, not {}",
                          counted(weight.size(0), "expert"), sizes.type()));
  }
  const Value rows = unsqueeze(iota(*x.graph, x.size(0)), 1);
  return shardcheck::reduce(map(Function::le, {cumsum(sizes, 0), rows}), Reduction::sum, {1});
}

Object apply_experts(const Arguments& a, ExprSite& /*site*/) {
  const Value weight = a.tensor("weight");
  const Value groups =
      a.has("sizes")
          ? groups_of_sizes(a.tensor("sizes"), a.x(), weight)
          : source_or_refusal(a, "x", "give `sizes=`, the number of rows of each expert").route;
  const Value product = grouped_product(a.x(), weight, groups);
  if (const auto* routed = groups.node().as<node::Route>();
      routed && routed->experts != weight.size(0)) {
    throw InputError(text("the rows were dispatched to {}, but the weight {} has {}",
                          counted(routed->experts, "expert"), weight.shape(), weight.size(0)));
  }
  if (!a.has("bias")) return product;
  const Value bias = a.tensor("bias");
  if (const Shape wanted{weight.size(0), weight.size(1)}; bias.shape() != wanted)
    throw InputError(text("the bias must have the shape {}, not {}", wanted, bias.shape()));
  const Value ones = full(*bias.graph, {bias.dtype(), {groups.size(0), 1}}, 1);
  return product + grouped_product(ones, unsqueeze(bias, -1), groups);
}

Object return_from_experts(const Arguments& a, ExprSite& /*site*/) {
  const RowSource source =
      source_or_refusal(a, a.has("like") ? "like" : "x",
                        "if they have the order of a dispatch's rows, say so with like=ROWS");
  const Value slots = undispatch(a.x(), source.route);
  const int last_slot_dim = slots.ndim() - 2;
  if (!a.has("weights"))
    return source.repeats_tokens ? shardcheck::reduce(slots, Reduction::sum, {last_slot_dim})
                                 : slots;
  const Value weights = a.tensor("weights");
  if (const Shape wanted(slots.shape().begin(), slots.shape().end() - 1); weights.shape() != wanted)
    throw InputError(
        text("`weights` must have the shape of the ids, {}, not {}", wanted, weights.shape()));
  op::Contract labels{first_dims(slots.ndim()), first_dims(weights.ndim()),
                      first_dims(slots.ndim())};
  if (source.repeats_tokens) std::erase(labels.result, last_slot_dim);
  return contract(slots, weights, labels);
}

}  // namespace

Builtins expert_functions() {
  return {{"dispatch", "x ids experts", send_to_experts},
          {"grouped_linear", "x weight bias? sizes?", apply_experts},
          {"combine", "x weights? like?", return_from_experts}};
}

}  // namespace shardcheck
