#include "compiler/eval/functions.hpp"

#include <map>

#include "compiler/eval/operators.hpp"
#include "compiler/eval/site.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

const std::multimap<std::string, Builtin>& builtins() {
  static const auto table = [] {
    std::multimap<std::string, Builtin> all;
    for (const auto group : {data_functions, constant_functions, elementwise_functions,
                             shape_functions, reduction_functions, layer_functions,
                             expert_functions, plain_functions, block_functions}) {
      for (const Builtin& builtin : group()) all.emplace(builtin.name, builtin);
    }
    return all;
  }();
  return table;
}

}  // namespace

const Builtin* find_builtin(const std::string& name, bool for_block) {
  const Builtin* found = nullptr;
  for (auto [entry, end] = builtins().equal_range(name); entry != end; ++entry) {
    if (!found || (entry->second.traits.use == Use::block) == for_block) found = &entry->second;
  }
  return found;
}

BuiltinTraits traits_of(const std::string& name, bool for_block) {
  const Builtin* builtin = find_builtin(name, for_block);
  return builtin ? builtin->traits : BuiltinTraits{};
}

std::vector<std::string> builtin_names() {
  std::vector<std::string> names;
  for (const auto& [name, builtin] : builtins()) names.push_back(name);
  return names;
}

std::vector<std::string> op_names() {
  std::vector<std::string> names = builtin_names();
  for (std::string& name : operator_names()) names.push_back(std::move(name));
  return names;
}

DType dtype_argument(const Arguments& arguments, const ExprSite& site, DType otherwise) {
  if (!arguments.has("dtype")) return otherwise;
  const std::string& word = arguments["dtype"].word("a type");
  if (word == "float") return site.graph.float_type;
  if (const std::optional<DType> type = parse_dtype(word)) return site.graph.honoured(*type);
  throw InputError(arguments.location("dtype"), text("there is no type `{}`", word),
                   "the types are float (the spec's dtype), float64, float32, bfloat16, float16, "
                   "float8_e4m3fn, float8_e5m2, int64, int32 and bool");
}

Axes axes_named(const Object& words, const ExprSite& site) {
  Axes axes;
  for (const Object& word : words.as<Object::List>() ? words.list("") : Object::List{words}) {
    const int axis = site.spec.mesh.axis_named(word.word("an axis"));
    if (contains(axes, axis)) throw InputError(text("the axis `{}` is named twice", word.word("")));
    axes.push_back(axis);
  }
  return axes;
}

// FNV-1a, spelled out because the data must be the same with every standard library.
uint64_t random_key(const Arguments& arguments, const ExprSite& site, std::optional<int64_t> seed) {
  const std::string identity =
      seed ? text("{} seed {}", site.spec.seed, *seed)
           : text("{} {} {}", site.spec.seed, site.step, arguments.call().integer);
  uint64_t key = 0xCBF29CE484222325;
  for (const char letter : identity) key = (key ^ uint8_t(letter)) * 0x100000001B3;
  return key;
}

}  // namespace shardcheck
