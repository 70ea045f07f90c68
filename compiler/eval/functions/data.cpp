#include <filesystem>

#include "compiler/eval/functions.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"
#include "core/base/outputs.hpp"
#include "core/tensor/tensor_file.hpp"

namespace shardcheck {
namespace {

Value training_step(const ExprSite& site) {
  return site.scope == site.first_step_scope ? integer_constant(site.graph, 0)
                                             : step_number(site.graph);
}

Value drawn(const Arguments& a, const ExprSite& site, op::Distribution distribution, double shift,
            double scale, DType dtype) {
  return draw(
      {.distribution = distribution, .key = random_key(a, site), .shift = shift, .scale = scale},
      {dtype, a.integers("shape")}, training_step(site));
}

Object normal(const Arguments& a, ExprSite& site) {
  if (a.number("std", 1) < 0) throw InputError("`std` must not be negative");
  return drawn(a, site, op::Distribution::normal, a.number("mean", 0), a.number("std", 1),
               site.graph.float_type);
}

Object uniform(const Arguments& a, ExprSite& site) {
  const double low = a.number("low", 0);
  const double high = a.number("high", 1);
  if (high < low) throw InputError("`high` must not be below `low`");
  return drawn(a, site, op::Distribution::uniform, low, high - low, site.graph.float_type);
}

Object randint(const Arguments& a, ExprSite& site) {
  const int64_t low = a.integer("low");
  const double range = double(a.integer("high")) - double(low);
  if (range < 1 || range > 0x1p32) throw InputError("`high` must be above `low`, by at most 2**32");
  return drawn(a, site, op::Distribution::uniform, 0, range, DType::int64) +
         integer_constant(site.graph, low);
}

Object load(const Arguments& a, ExprSite& site) {
  const std::string& file = a["file"].word("`file`");
  const std::string path =
      (std::filesystem::path(a.call().location.file->path).parent_path() / file).string();
  claim_input(path);
  const TensorFile contents = read_tensor_file(path);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : contents.tensors) names.push_back(name);
  for (const auto& [name, type] : contents.unsupported) names.push_back(name);
  if (!a.has("name") && names.size() != 1) {
    throw InputError(text("{} holds {}", file, counted(int64_t(names.size()), "tensor")),
                     "say which, with name=\"...\"");
  }
  const std::string name =
      a.has("name") && names != std::vector<std::string>{""} ? a["name"].word("`name`") : names[0];
  if (const auto found = contents.unsupported.find(name); found != contents.unsupported.end())
    throw InputError(text("`{}` in {} has the element type `{}`, which is not supported", name,
                          file, found->second));
  if (!contents.tensors.contains(name))
    throw InputError(text("{} has no tensor `{}`", file, name), suggestion(name, names));
  const Value stored = literal(site.graph, contents.tensors.at(name));
  return is_floating(stored.dtype()) ? cast(stored, site.graph.float_type) : stored;
}

Object batch(const Arguments& a, ExprSite& site) {
  const Value source = a.x();
  const int64_t rows = a.integer("n");
  if (source.size(0) == 0) throw InputError("batch needs a source with at least one row");
  const Value next =
      training_step(site) * integer_constant(site.graph, rows) + iota(site.graph, rows);
  return index_select(source, 0,
                      map(Function::mod, {next, integer_constant(site.graph, source.size(0))}));
}

}  // namespace

Builtins data_functions() {
  constexpr BuiltinTraits makes_data{.use = Use::data};
  return {{"normal", "shape|size mean? std?", normal, makes_data},
          {"uniform", "shape|size low? high?", uniform, makes_data},
          {"randint", "shape|size low high", randint, makes_data},
          {"load", "file name?", load, makes_data},
          {"batch", "x n", batch, {.use = Use::data, .draws_arguments_once = true}}};
}

}  // namespace shardcheck
