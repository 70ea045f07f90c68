#pragma once

#include <string>
#include <vector>

#include "compiler/spec/yaml.hpp"

namespace shardcheck {

/// One `--set`, or one value of a swept key.
struct Setting {
  std::string key;
  Yaml value;
};

using Settings = std::vector<Setting>;

/// Reads `KEY=VALUE`.
Setting parse_setting(const std::string& assignment);

/// A spec file with its includes merged beneath it.
Yaml load_document(const std::string& path);

/// The same for text in memory. `path` names it in errors, and is where includes start from.
Yaml document_from_text(const std::string& path, std::string_view bytes);

/// Every combination of the document's `sweep`, each following the `pinned` settings.
std::vector<Settings> sweep_cases(const Yaml& document, const Settings& pinned);

Yaml with_settings(Yaml document, const Settings& settings);

/// The value at a dotted key such as `mesh.tp`, or null.
const Yaml* find_dotted(const Yaml& document, std::string_view key);

}  // namespace shardcheck
