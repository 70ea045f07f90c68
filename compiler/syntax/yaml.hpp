#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/location.hpp"

namespace shardcheck {

/// A YAML value, with aliases and `<<` resolved. Every scalar is text.
struct Yaml {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  Location location = {};
  std::string text = {};
  std::vector<Yaml> items = {};  ///< A list's items, or a map's values.

  /// For a map's value: its key.
  std::string key = {};
  Location key_location = {};

  bool is_scalar() const { return kind == Kind::scalar; }
  bool is_list() const { return kind == Kind::list; }
  /// An empty value is an empty map.
  bool is_map() const { return kind == Kind::map || kind == Kind::null; }

  const Yaml* find(std::string_view wanted) const;
  Yaml* find(std::string_view wanted);
};

/// On one line, in flow style.
std::string to_string(const Yaml& value);

/// Whether two values say the same, whatever the order of their maps' keys.
bool same_content(const Yaml& a, const Yaml& b);

/// Decodes UTF-8, or UTF-16 with a BOM, with any line ends.
std::shared_ptr<const SourceFile> decode_source(std::string path, std::string_view bytes);

/// The file's one document; null if it has none.
Yaml parse_yaml(const std::shared_ptr<const SourceFile>& file);

}  // namespace shardcheck
