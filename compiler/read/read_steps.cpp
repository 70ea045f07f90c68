#include <algorithm>

#include "compiler/read/reader.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

std::shared_ptr<const LocalBlock> read_block(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"local", "in", "out", "grads", "reference", "backward"});
  const auto block = std::make_shared<LocalBlock>();
  block->local = read_steps(required(map, "local"), reader);
  if (block->local.empty()) throw InputError(map.key_location, "`local` needs at least one step");
  if (const Yaml* in = map.find("in")) block->in = read_placements(*in, reader);
  if (const Yaml* out = map.find("out")) block->out = {read_placement(*out, "**", reader)};
  if (const Yaml* grads = map.find("grads")) block->grads = read_placements(*grads, reader);
  if (const Yaml* reference = map.find("reference"))
    block->reference = parse_expression(*reference);
  if (const Yaml* backward = map.find("backward")) block->backward = read_steps(*backward, reader);
  return block;
}

std::shared_ptr<const Loop> read_loop(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"for", "times", "carry", "steps"});
  const auto loop = std::make_shared<Loop>();
  if (const Yaml* index = map.find("for")) loop->index = read_name(*index).name;
  loop->times = parse_expression(required(map, "times"));
  if (const Yaml* carry = map.find("carry")) loop->carry = read_definitions(*carry);
  loop->steps = read_steps(required(map, "steps"), reader);
  if (loop->steps.empty()) throw InputError(map.key_location, "a loop needs at least one step");
  return loop;
}

}  // namespace

std::vector<Definition> read_definitions(const Yaml& map) {
  std::vector<Definition> definitions;
  for (const Yaml& entry : entries_of(map)) {
    definitions.push_back({read_name(key_as_value(entry)), parse_expression(entry)});
  }
  std::ranges::sort(definitions, {},
                    &Definition::name);  // The order of a map's keys never matters.
  return definitions;
}

Step read_step(const Yaml& entry, const ValueReader& reader) {
  Step step{read_name(key_as_value(entry))};
  if (entry.kind != Yaml::Kind::map) {
    step.expr = parse_expression(entry);
  } else if (!entry.find("local") && (entry.find("times") || entry.find("for"))) {
    step.loop = read_loop(entry, reader);
  } else {
    step.block = read_block(entry, reader);
  }
  return step;
}

Steps read_steps(const Yaml& list, const ValueReader& reader) {
  if (!list.is_list() && !(list.is_map() && list.items.empty())) {
    throw InputError(list.key_location,
                     text("`{}` must be a list, since the order of steps matters", list.key),
                     "begin each step with `- `, as in `- h: x @ w`");
  }
  Steps steps;
  for (const Yaml& item : list.items) {
    if (item.kind != Yaml::Kind::map || item.items.empty()) {
      throw InputError(item.location, "a step is `name: expression`",
                       "a space must follow the colon");
    }
    if (item.items.size() > 1) {
      throw InputError(item.items[1].key_location, "a step has one name",
                       "begin a new step with `- `; indent a block's keys beneath its name");
    }
    steps.push_back(read_step(item.items[0], reader));
  }
  return steps;
}

Module read_module(const Yaml& map, const ValueReader& reader) {
  check_keys(map, {"args", "params", "steps"});
  Module module;
  if (const Yaml* args = map.find("args")) {
    for (const Yaml& arg : one_or_many(*args)) {
      if (std::ranges::count(module.args, read_name(arg).name) > 0) {
        throw InputError(arg.location, text("the argument `{}` is named twice", arg));
      }
      module.args.push_back(read_name(arg).name);
    }
  }
  if (const Yaml* params = map.find("params")) module.params = read_definitions(*params);
  module.steps = read_steps(required(map, "steps"), reader);
  if (module.steps.empty()) throw InputError(map.key_location, "a module needs at least one step");
  return module;
}

}  // namespace shardcheck
