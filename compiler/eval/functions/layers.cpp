#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

using A = const Arguments&;

Pair pair_of(A a, const char* name, Pair otherwise, int64_t least) {
  constexpr int64_t most = int64_t{1} << 24;
  if (!a.has(name)) return otherwise;
  const Shape given = a.integers(name);
  if (given.empty() || given.size() > 2 || std::min(given.front(), given.back()) < least ||
      std::max(given.front(), given.back()) > most) {
    throw InputError(text("`{}` is one or two whole numbers from {} to {}", name, least, most));
  }
  return {given.front(), given.back()};
}

template <Value (*convolution)(Value, Value, Value, const Windows&, int64_t)>
Object convolve(A a, ExprSite& /*site*/) {
  const Value weight = a.tensor("weight");
  Windows windows{.stride = pair_of(a, "stride", {1, 1}, 1),
                  .dilation = pair_of(a, "dilation", {1, 1}, 1)};
  if (!a.has("padding") || !a["padding"].as<std::string>()) {
    windows.before = windows.after = pair_of(a, "padding", {0, 0}, 0);
  } else if (a.choice("padding", {"valid", "same"}) == "same") {
    if (windows.stride != Pair{1, 1}) throw InputError("padding=\"same\" needs a stride of 1");
    for (const int i : {0, 1}) {
      const int64_t both = windows.dilation[i] * (weight.size(i - 2) - 1);
      windows.before[i] = both / 2;
      windows.after[i] = both - both / 2;
    }
  }
  return convolution(a.x(), weight, a.tensor_or_null("bias"), windows, a.integer("groups", 1));
}

Object pool(A a, ExprSite& /*site*/) {
  const Pair size = pair_of(a, "kernel_size", {1, 1}, 1);
  const Pair padding = pair_of(a, "padding", {0, 0}, 0);
  return max_pool2d(a.x(), size,
                    {.stride = pair_of(a, "stride", size, 1),
                     .before = padding,
                     .after = padding,
                     .dilation = pair_of(a, "dilation", {1, 1}, 1)},
                    a.boolean("ceil_mode", false));
}

Object look_up(A a, ExprSite& site) {
  const Value table = a.tensor("weight");
  const Value rows = embedding(a.x(), table);
  if (!a.has("padding_idx")) return rows;
  const int64_t padding = a.integer("padding_idx");
  if (padding < -table.size(0) || padding >= table.size(0))
    throw InputError("`padding_idx` is outside the table");
  const Value id = integer_constant(site.graph, padding < 0 ? padding + table.size(0) : padding);
  return where(unsqueeze(map(Function::eq, {a.x(), id}), -1), detach(rows), rows);
}

Object encode(A a, ExprSite& /*site*/) {
  if (a.integer("num_classes", -1) < 0)
    throw InputError("one_hot needs `num_classes`, as every shape is known before anything runs");
  return one_hot(a.x(), a.integer("num_classes"));
}

template <Value (*normalise)(Value, int)>
Object along_dim(A a, ExprSite& site) {
  return normalise(cast(a.x(), dtype_argument(a, site, a.x().dtype())),
                   a.x().dim(a.integer("dim")));
}

Object normalise_batch(A a, ExprSite& site) {
  const bool synchronised = site.spec.runtime.sync_batch_norm.value_or(true);
  const BatchNorm norm = batch_norm(a.x(), a.tensor_or_null("weight"), a.tensor_or_null("bias"),
                                    a.number("eps", 1e-5), synchronised);
  site.statistics = {norm, a.number("momentum", 0.1)};
  return norm.result;
}

Object attend(A a, ExprSite& /*site*/) {
  AttentionOptions options{.causal = a.boolean("causal", false),
                           .mask = a.tensor_or_null("mask"),
                           .gives_lse = a.boolean("lse", false)};
  if (a.has("scale")) options.scale = a.number("scale", 1);
  if (a.has("documents")) {
    const std::vector<Value> ids = a["documents"].as<Object::List>()
                                       ? a.tensors("documents")
                                       : std::vector(2, a.tensor("documents"));
    if (ids.size() != 2)
      throw InputError("`documents` is a tensor of ids, or a list of the queries' and the keys'");
    options.query_documents = ids[0];
    options.key_documents = ids[1];
  }
  const auto [output, lse] = attention(a.tensor("q"), a.tensor("k"), a.tensor("v"), options);
  if (!lse) return output;
  return Object::List{output, lse};
}

std::string reduction_of(A a) { return a.choice("reduction", {"mean", "sum", "none"}); }

Object classify(A a, ExprSite& /*site*/) {
  return cross_entropy(a.tensor("logits"), a.tensor("labels"), a.integer("ignore_index", -100),
                       reduction_of(a), a.number("label_smoothing", 0));
}

}  // namespace

Builtins layer_functions() {
  return {
      {"matmul", "x other",
       [](A a, ExprSite&) -> Object { return matmul(a.x(), a.tensor("other")); }},
      {"linear", "x weight bias?",
       [](A a, ExprSite&) -> Object {
         return linear(a.x(), a.tensor("weight"), a.tensor_or_null("bias"));
       }},
      {"einsum", "equation operands*",
       [](A a, ExprSite&) -> Object {
         return einsum(a["equation"].word("the equation"), a.tensors("operands"));
       }},
      {"embedding", "x weight padding_idx?", look_up},
      {"gather", "x dim index",
       [](A a, ExprSite&) -> Object {
         return gather_elements(a.x(), a.x().dim(a.integer("dim")), a.tensor("index"));
       }},
      {"index_select", "x dim index",
       [](A a, ExprSite&) -> Object {
         return index_select(a.x(), a.x().dim(a.integer("dim")), a.tensor("index"));
       }},
      {"scatter_add", "x dim index src",
       [](A a, ExprSite&) -> Object {
         return scatter_add(a.x(), a.x().dim(a.integer("dim")), a.tensor("index"), a.tensor("src"));
       }},
      {"one_hot", "x|input|tensor num_classes?", encode},
      {"conv1d", "x weight bias? stride? padding? dilation? groups?", convolve<conv1d>},
      {"conv2d", "x weight bias? stride? padding? dilation? groups?", convolve<conv2d>},
      {"max_pool2d", "x kernel_size stride? padding? dilation? ceil_mode?", pool},
      {"softmax", "x dim dtype?", along_dim<softmax>},
      {"log_softmax", "x dim dtype?", along_dim<log_softmax>},
      {"mse_loss", "x target reduction?",
       [](A a, ExprSite&) -> Object {
         return mse_loss(a.x(), a.tensor("target"), reduction_of(a));
       }},
      {"layer_norm", "x weight bias? eps?",
       [](A a, ExprSite&) -> Object {
         return layer_norm(a.x(), a.tensor_or_null("weight"), a.tensor_or_null("bias"),
                           a.number("eps", 1e-5));
       }},
      {"rms_norm", "x weight eps?",
       [](A a, ExprSite&) -> Object {
         return rms_norm(a.x(), a.tensor_or_null("weight"), a.number("eps", 1e-6));
       }},
      {"batch_norm",
       "x weight bias eps? momentum?",
       normalise_batch,
       {.keeps_statistics = true, .needs_one_stream = true}},
      {"cross_entropy", "logits|input labels|target ignore_index? reduction? label_smoothing?",
       classify},
      {"attention",
       "q|query k|key v|value causal|is_causal? scale? mask|attn_mask? documents? lse?", attend},
      {"rope", "x positions? base?", [](A a, ExprSite&) -> Object {
         return rope(a.x(), a.tensor_or_null("positions"), a.number("base", 10000));
       }}};
}

}  // namespace shardcheck
