#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// No dims, as in torch, means all of them.
std::vector<int> reduced_dims(const Arguments& a) {
  const Value x = a.x();
  if (!a.has("dim") || a.integers("dim").empty() || x.ndim() == 0) return first_dims(x.ndim());
  std::vector<int> dims;
  for (const int64_t dim : a.integers("dim")) {
    if (contains(dims, x.dim(dim))) throw InputError(text("dim {} is named twice", dim));
    insert_sorted(dims, x.dim(dim));
  }
  return dims;
}

template <Reduction reduction>
Object reduced(const Arguments& a, ExprSite& site) {
  const Value x = cast(a.x(), dtype_argument(a, site, a.x().dtype()));
  return shardcheck::reduce(x, reduction, reduced_dims(a), a.boolean("keepdim", false));
}

Object argmax(const Arguments& a, ExprSite& /*site*/) {
  const Value x = a.has("dim") ? a.x() : flatten(a.x(), 0, -1);
  const int dim = x.dim(a.integer("dim", 0));
  const Value index = top_indices(x, dim, 1, true);
  if (!a.boolean("keepdim", false)) return squeeze(index, {dim});
  return a.has("dim") ? index : reshape(index, Shape(a.x().ndim(), 1));
}

Object argsort(const Arguments& a, ExprSite& /*site*/) {
  const int dim = a.x().dim(a.integer("dim", -1));
  return top_indices(a.x(), dim, a.x().size(dim), a.boolean("descending", false));
}

Object sort(const Arguments& a, ExprSite& site) {
  const Value indices = argsort(a, site).tensor("");
  return Object::List{gather(a.x(), a.x().dim(a.integer("dim", -1)), indices), indices};
}

double order_of_norm(const Arguments& a) {
  if (!a.has("p") || !a["p"].as<std::string>()) return a.number("p", 2);
  return a.choice("p", {"fro", "inf"}) == "inf" ? HUGE_VAL : 2;
}

Object norm(const Arguments& a, ExprSite& /*site*/) {
  return vector_norm(a.x(), order_of_norm(a), reduced_dims(a), a.boolean("keepdim", false));
}

Object normalize(const Arguments& a, ExprSite& site) {
  const Value size = vector_norm(a.x(), order_of_norm(a),
                                 a.has("dim") ? reduced_dims(a) : std::vector{a.x().dim(1)}, true);
  const Value least = number(site.graph, a.number("eps", 1e-12));
  return a.x() / where(map(Function::lt, {size, least}), least, size);
}

Object count_ids(const Arguments& a, ExprSite& /*site*/) {
  if (a.integer("minlength", 0) < 1)
    throw InputError(
        "bincount needs `minlength`, the number of bins, as every shape is known before anything "
        "runs");
  return bincount(a.x(), a.tensor_or_null("weights"), a.integer("minlength"));
}

Object running_product(const Arguments& a, ExprSite& site) {
  return cumprod(cast(a.x(), dtype_argument(a, site, a.x().dtype())), a.x().dim(a.integer("dim")));
}

Object topk(const Arguments& a, ExprSite& /*site*/) {
  const int dim = a.x().dim(a.integer("dim", -1));
  const Value indices = top_indices(a.x(), dim, a.integer("k"), a.boolean("largest", true));
  return Object::List{gather(a.x(), dim, indices), indices};
}

Object var(const Arguments& a, ExprSite& /*site*/) {
  const double correction = a.number("correction", a.boolean("unbiased", true) ? 1 : 0);
  return variance(a.x(), reduced_dims(a), correction, a.boolean("keepdim", false));
}

Object log_sum_exp(const Arguments& a, ExprSite& /*site*/) {
  return logsumexp(a.x(), reduced_dims(a), a.boolean("keepdim", false));
}

Object running_sum(const Arguments& a, ExprSite& site) {
  return cumsum(cast(a.x(), dtype_argument(a, site, a.x().dtype())), a.x().dim(a.integer("dim")));
}

}  // namespace

Builtins reduction_functions() {
  return {{"sum", "x dim|axis? keepdim? dtype?", reduced<Reduction::sum>},
          {"mean", "x dim|axis? keepdim? dtype?", reduced<Reduction::avg>},
          {"amax", "x dim|axis? keepdim? dtype?", reduced<Reduction::max>},
          {"amin", "x dim|axis? keepdim? dtype?", reduced<Reduction::min>},
          {"argmax", "x dim? keepdim?", argmax},
          {"argsort", "x dim? descending? stable?", argsort},
          {"sort", "x dim? descending? stable?", sort},
          {"norm", "x p|ord? dim? keepdim?", norm},
          {"normalize", "x p? dim? eps?", normalize},
          {"bincount", "x weights? minlength?", count_ids},
          {"cumprod", "x dim dtype?", running_product},
          {"topk", "x k dim? largest? sorted?", topk},
          {"var", "x dim? unbiased? keepdim? correction?", var},
          {"logsumexp", "x dim keepdim?", log_sum_exp},
          {"cumsum", "x dim dtype?", running_sum}};
}

}  // namespace shardcheck
