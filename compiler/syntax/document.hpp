#pragma once

#include <string>

#include "compiler/syntax/yaml.hpp"

namespace shardcheck {

/// A spec file with its includes merged beneath it.
Yaml load_document(const std::string& path);

/// The same for text in memory. `path` names it in errors, and is where includes start from.
Yaml document_from_text(const std::string& path, std::string_view bytes);

/// Makes a spec's `hardware: h100` the map that it is short for, so that an include or a setting
/// can add keys to it. Any other entry stays as it is.
void spell_out_shorthand(Yaml& entry);

}  // namespace shardcheck
