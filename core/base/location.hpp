#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace shardcheck {

struct SourceFile {
  std::string path;
  std::string text;  ///< UTF-8, with `\n` line ends.
};

/// A run of bytes in a file that the user wrote. It may be unknown.
struct Location {
  std::shared_ptr<const SourceFile> file = nullptr;
  size_t offset = 0;
  size_t length = 0;

  explicit operator bool() const { return file != nullptr; }
  bool operator==(const Location&) const = default;

  int line() const;    ///< From 1.
  int column() const;  ///< From 1, in characters.
  size_t line_start() const;
  std::string_view line_text() const;
  std::string_view source() const;

  /// The numbered line, and with `underline` a second one that points into it.
  std::string excerpt(bool underline) const;
};

/// "file:line:column"
std::string to_string(const Location& location);

/// To follow a sentence: the place on a new line, and the excerpt beneath it.
std::string shown(const Location& location);

}  // namespace shardcheck
