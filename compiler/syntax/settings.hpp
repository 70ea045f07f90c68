#pragma once

#include <string>
#include <vector>

#include "compiler/syntax/yaml.hpp"
#include "core/base/error.hpp"

namespace shardcheck {

/// One `--set`, or one value of a swept key.
struct Setting {
  std::string key;
  Yaml value;
};

using Settings = std::vector<Setting>;

/// Reads `KEY=VALUE`.
Setting parse_setting(const std::string& assignment);

/// Every combination of the document's `sweep`, each following the `pinned` settings.
std::vector<Settings> sweep_cases(const Yaml& document, const Settings& pinned);

/// The only such case, for a `user` (a command or a flag) that takes one.
Settings only_case(const Yaml& document, const Settings& pinned, std::string_view user);

/// What `only_case` throws, given one of the cases.
InputError unpinned_sweep(const Settings& one_case, std::string_view user);

Yaml with_settings(Yaml document, const Settings& settings);

/// The value at a dotted key such as `mesh.tp`, or null.
const Yaml* find_dotted(const Yaml& document, std::string_view key);

}  // namespace shardcheck
