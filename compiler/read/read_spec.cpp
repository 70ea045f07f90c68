#include "compiler/read/read_spec.hpp"

#include <algorithm>

#include "compiler/eval/evaluator.hpp"
#include "compiler/read/reader.hpp"
#include "compiler/syntax/limits.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

constexpr int format_version = 1;

void check_version(const Yaml& document) {
  const Yaml* version = document.find("version");
  if (!version || word_of(*version) == std::to_string(format_version) || word_of(*version) == "1.0")
    return;
  throw InputError(
      version->location,
      text("this shardcheck reads specs of version {}, not version {}", format_version, *version),
      "a later version needs a later shardcheck");
}

void read_vars(const Yaml& map, Spec& spec) {
  const std::vector<Definition> definitions = read_definitions(map);
  Scope scope(nullptr);
  scope.define_lazily(
      definitions, [&](const Definition& var) { return evaluate_constant(var.expr, scope, spec); });
  for (const Definition& var : definitions) spec.vars[var.name] = scope.get(var.name, var.location);
}

Mesh read_mesh(const Yaml& value, const ValueReader& reader) {
  if (value.is_scalar() || (value.is_map() && value.items.size() > 1)) {
    const std::string written = to_string(value);
    throw InputError(value.key_location,
                     "`mesh` must be a list of `axis: size`, since their order numbers the ranks",
                     value.is_map()
                         ? text("write `mesh: [{}]`", written.substr(1, written.size() - 2))
                         : "for example: mesh: [dp: 2, tp: 4]");
  }
  std::vector<std::string> names;
  std::vector<int> sizes;
  int64_t ranks = 1;
  for (const Yaml& item : value.items) {
    if (value.is_list() && (item.kind != Yaml::Kind::map || item.items.size() != 1)) {
      throw InputError(item.location, "each item of `mesh` is `axis: size`",
                       "for example: mesh: [dp: 2, tp: 4]");
    }
    const Yaml& axis = value.is_list() ? item.items[0] : item;
    names.push_back(read_name(key_as_value(axis)).name);
    if (std::ranges::count(names, names.back()) > 1) {
      throw InputError(axis.key_location, text("the mesh has the axis `{}` twice", axis.key));
    }
    const int64_t size = reader.integer(axis, 1, INT64_MAX);
    if (size > limits::ranks / ranks || names.size() > limits::axes) {
      throw InputError(axis.key_location, text("a mesh has at most {} ranks and {} axes",
                                               limits::ranks, limits::axes));
    }
    ranks *= size;
    sizes.push_back(int(size));
  }
  return {names, sizes};
}

KeepGathered read_keep_gathered(const Yaml& value, const ValueReader& reader) {
  if (value.is_scalar() && lower_case(word_of(value)) == "step" &&
      !reader.spec().vars.contains(word_of(value)))
    return KeepGathered::for_step;
  try {
    return reader.boolean(value) ? KeepGathered::until_backward : KeepGathered::no;
  } catch (InputError& error) {
    if (error.hint.empty()) error.hint = "`keep_gathered` is true, false or step";
    throw;
  }
}

ShardingRule read_sharding_rule(const Yaml& map, ShardingRule rule, const ValueReader& reader) {
  if (const Yaml* axis = map.find("axis")) {
    rule.axes = reader.axes(*axis);
    if (const auto& pipeline = reader.spec().pipeline;
        pipeline && contains(rule.axes, pipeline->axis)) {
      throw InputError(axis->location, "`sharding` cannot use the pipeline's axis");
    }
  }
  if (const Yaml* level = map.find("level")) rule.level = int(reader.integer(*level, 0, 3));
  if (const Yaml* keep = map.find("keep_gathered"))
    rule.keep_gathered = read_keep_gathered(*keep, reader);
  return rule;
}

Sharding read_sharding(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"axis", "level", "keep_gathered", "bucket", "params"});
  required(map, "axis");
  Sharding sharding;
  sharding.general = read_sharding_rule(map, {}, reader);
  if (const Yaml* bucket = map.find("bucket")) sharding.bucket_bytes = reader.bytes(*bucket);
  if (const Yaml* params = map.find("params")) {
    for (const Yaml& entry : entries_of(*params)) {
      check_keys(entry, {"axis", "level", "keep_gathered"});
      sharding.by_pattern.emplace_back(Named{entry.key, entry.key_location},
                                       read_sharding_rule(entry, sharding.general, reader));
    }
  }
  return sharding;
}

Runtime read_runtime(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"sync_batch_norm", "streams", "manual", "overlap", "imbalance"});
  Runtime runtime;
  if (const Yaml* sync = map.find("sync_batch_norm"))
    runtime.sync_batch_norm = reader.boolean(*sync);
  if (const Yaml* streams = map.find("streams"))
    runtime.streams = int(reader.integer(*streams, 1, 2));
  if (const Yaml* manual = map.find("manual")) runtime.manual = reader.axes(*manual);
  if (const Yaml* overlap = map.find("overlap")) runtime.overlap = reader.axes(*overlap);
  if (const Yaml* imbalance = map.find("imbalance")) {
    runtime.imbalance = reader.number(*imbalance);
    if (!(runtime.imbalance >= 1))
      throw InputError(imbalance->location,
                       "`imbalance` is the fullest rank's rows over the mean, so it is at least 1");
  }
  return runtime;
}

void replace_step(const Yaml& entry, const ValueReader& reader, Spec& spec) {
  Step replacement = read_step(entry, reader);
  std::vector<std::string> known;
  const auto replace_in = [&](Steps& steps, const std::string& prefix) {
    for (Step& step : steps) {
      known.push_back(prefix + step.name);
      if (known.back() != replacement.name) continue;
      replacement.name = step.name;
      step = replacement;
      return true;
    }
    return false;
  };
  if (replace_in(spec.model, "")) return;
  for (auto& [name, module] : spec.modules) {
    if (replace_in(module.steps, name + ".")) return;
  }
  throw InputError(entry.key_location,
                   text("`{}` is no step of `model`, nor a MODULE.STEP", entry.key),
                   suggestion(entry.key, known));
}

void refuse_placements_on_pipeline_axis(const Spec& spec) {
  if (!spec.pipeline) return;
  for (const PlacementRule& rule : spec.place) {
    for (const PlacementRule::Entry& entry : rule.entries) {
      if (entry.axis != spec.pipeline->axis || (!entry.dim && !entry.partial && !entry.is_grouped))
        continue;
      throw InputError(entry.location, text("`place` cannot use `{}`, which is the pipeline's axis",
                                            spec.mesh.name(entry.axis)));
    }
  }
}

}  // namespace

Spec read_spec(const Yaml& document) {
  check_version(document);
  check_keys(document, {"version",  "about",  "include", "vars",     "mesh",    "dtype",    "seed",
                        "inputs",   "params", "modules", "model",    "replace", "pipeline", "place",
                        "sharding", "train",  "runtime", "hardware", "expect",  "sweep"});
  if (const Yaml* include = document.find("include"))
    throw InputError(include->key_location, "`include` cannot be set or swept");
  Spec spec;
  const ValueReader reader(spec);
  const auto filled = [&](const char* key) {
    const Yaml* value = document.find(key);
    return value && !(value->is_map() && value->items.empty()) ? value : nullptr;
  };
  if (const Yaml* vars = filled("vars")) read_vars(*vars, spec);
  if (const Yaml* mesh = filled("mesh")) spec.mesh = read_mesh(*mesh, reader);
  if (const Yaml* dtype = filled("dtype")) spec.dtype = floating_type_of(*dtype);
  if (const Yaml* seed = filled("seed"))
    spec.seed = uint64_t(reader.integer(*seed, INT64_MIN, INT64_MAX));
  if (const Yaml* inputs = filled("inputs")) spec.inputs = read_definitions(*inputs);
  if (const Yaml* params = filled("params")) spec.params = read_definitions(*params);
  if (const Yaml* modules = filled("modules")) {
    for (const Yaml& module : entries_of(*modules))
      spec.modules[read_name(key_as_value(module)).name] = read_module(module, reader);
  }
  spec.model = read_steps(required(document, "model"), reader);
  if (spec.model.empty())
    throw InputError(required(document, "model").key_location, "`model` is empty");
  if (const Yaml* replace = filled("replace")) {
    for (const Yaml& entry : entries_of(*replace)) replace_step(entry, reader, spec);
  }
  if (const Yaml* pipeline = filled("pipeline")) spec.pipeline = read_pipeline(*pipeline, reader);
  if (const Yaml* place = filled("place")) spec.place = read_placements(*place, reader);
  if (const Yaml* sharding = filled("sharding")) spec.sharding = read_sharding(*sharding, reader);
  if (const Yaml* train = document.find("train")) spec.train = read_train(*train, reader);
  if (const Yaml* runtime = filled("runtime")) spec.runtime = read_runtime(*runtime, reader);
  if (const Yaml* hardware = filled("hardware"); hardware && !is_none(*hardware))
    spec.hardware = read_hardware(*hardware, reader);
  if (const Yaml* expect = filled("expect"))
    spec.expect = read_expectations(*expect, document, reader);
  refuse_placements_on_pipeline_axis(spec);
  if (spec.pipeline) check_written_schedule(spec);
  return spec;
}

}  // namespace shardcheck
