#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

Object parts_of_width(Value x, int dim, int64_t width) {
  const int64_t size = x.size(dim);
  if (width < 1) throw InputError("a part must have at least one element");
  if (size / width > limits::list_length)
    throw InputError(text("a list has at most {} items", limits::list_length));
  Shape sizes(size / width, width);
  if (size % width != 0 || size == 0) sizes.push_back(size % width);
  return Object::list_of(split_by_sizes(x, dim, sizes));
}

Object chunk(const Arguments& a, ExprSite& /*site*/) {
  const int dim = a.x().dim(a.integer("dim", 0));
  const int64_t count = a.integer("chunks");
  if (count < 1 || count > limits::list_length)
    throw InputError(text("`chunks` must be from 1 to {}", limits::list_length));
  if (a.x().size(dim) == 0) return Object::List(count, a.x());
  return parts_of_width(a.x(), dim, chunk_of(a.x().size(dim), count, 0).length);
}

Object split_sizes(const Arguments& a, ExprSite& /*site*/) {
  const int dim = a.x().dim(a.integer("dim", 0));
  if (a["sizes"].is_integer()) return parts_of_width(a.x(), dim, a.integer("sizes"));
  return Object::list_of(split_by_sizes(a.x(), dim, a.integers("sizes")));
}

Object squeeze_dims(const Arguments& a, ExprSite& /*site*/) {
  if (!a.has("dim") || a.x().ndim() == 0) return squeeze(a.x(), first_dims(a.x().ndim()));
  std::vector<int> dims;
  for (const int64_t dim : a.integers("dim")) dims.push_back(a.x().dim(dim));
  return squeeze(a.x(), dims);
}

Object repeat_elements(const Arguments& a, ExprSite& /*site*/) {
  const Value x = a.has("dim") ? a.x() : flatten(a.x(), 0, -1);
  return repeat_interleave(x, x.dim(a.integer("dim", 0)), a.integer("repeats"));
}

Object pad_last_dims(const Arguments& a, ExprSite& /*site*/) {
  Value x = a.x();
  const Shape widths = a.integers("pad");
  if (widths.size() % 2 != 0 || int(widths.size()) > 2 * x.ndim()) {
    throw InputError(
        text("`pad` is two numbers for each of the last dims of {}, not {}", x.shape(), widths));
  }
  const std::string mode = a.choice("mode", {"constant", "reflect", "replicate", "circular"});
  for (size_t i = 0; i < widths.size(); i += 2) {
    x = pad_dim(x, x.ndim() - 1 - int(i / 2), widths[i], widths[i + 1], mode, a.number("value", 0));
  }
  return x;
}

Object roll_dims(const Arguments& a, ExprSite& /*site*/) {
  const Shape shifts = a.integers("shifts");
  const Shape dims = a.has("dims") ? a.integers("dims") : Shape{0};
  if (shifts.size() != dims.size())
    throw InputError(text("`shifts` {} must have one for each of `dims`", shifts));
  Value x = a.has("dims") ? a.x() : flatten(a.x(), 0, -1);
  for (size_t i = 0; i < dims.size(); ++i) x = roll(x, x.dim(dims[i]), shifts[i]);
  return reshape(x, a.x().shape());
}

Object cat(const Arguments& a, ExprSite& /*site*/) {
  const std::vector<Value> parts = a.tensors("tensors");
  return concat(parts, parts[0].dim(a.integer("dim", 0)));
}

}  // namespace

Builtins shape_functions() {
  using A = const Arguments&;
  return {
      {"reshape", "x shape*",
       [](A a, ExprSite&) -> Object {
         return reshape(a.x(), with_inferred_size(a.integers("shape"), a.x().type().count()));
       }},
      {"flatten", "x start_dim? end_dim?",
       [](A a, ExprSite&) -> Object {
         return flatten(a.x(), a.integer("start_dim", 0), a.integer("end_dim", -1));
       }},
      {"unflatten", "x dim sizes",
       [](A a, ExprSite&) -> Object {
         return unflatten(a.x(), a.integer("dim"), a.integers("sizes"));
       }},
      {"transpose", "x dim0 dim1",
       [](A a, ExprSite&) -> Object {
         return transpose(a.x(), a.integer("dim0"), a.integer("dim1"));
       }},
      {"permute", "x dims*",
       [](A a, ExprSite&) -> Object { return permute(a.x(), a.integers("dims")); }},
      {"squeeze", "x dim?", squeeze_dims},
      {"unsqueeze", "x dim",
       [](A a, ExprSite&) -> Object { return unsqueeze(a.x(), a.integer("dim")); }},
      {"expand", "x size|shape*",
       [](A a, ExprSite&) -> Object { return expand(a.x(), a.integers("size")); }},
      {"cat", "tensors dim?", cat},
      {"stack", "tensors dim?",
       [](A a, ExprSite&) -> Object { return stack(a.tensors("tensors"), a.integer("dim", 0)); }},
      {"narrow", "x dim start length",
       [](A a, ExprSite&) -> Object {
         return narrow(a.x(), a.integer("dim"), a.integer("start"), a.integer("length"));
       }},
      {"chunk", "x chunks dim?", chunk},
      {"split",
       "x|tensor sizes|split_size_or_sections dim?",
       split_sizes,
       {.lists_gradient = false}},
      {"repeat_interleave", "x repeats dim?", repeat_elements},
      {"roll", "x shifts dims?", roll_dims},
      {"pad", "x pad mode? value?", pad_last_dims},
      {"tril", "x diagonal?",
       [](A a, ExprSite&) -> Object { return triangle(a.x(), a.integer("diagonal", 0), true); }},
      {"triu", "x diagonal?",
       [](A a, ExprSite&) -> Object { return triangle(a.x(), a.integer("diagonal", 0), false); }}};
}

}  // namespace shardcheck
