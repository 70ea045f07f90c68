#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "core/base/location.hpp"

namespace shardcheck {

/// A line of a job's code or of its log. The file may be on another machine.
struct SourceLine {
  std::string file = {};
  int64_t line = 0;
  std::string library = {};  ///< "file:line" within a library that this line has called, if any.

  bool operator==(const SourceLine&) const = default;
  bool operator<(const SourceLine& other) const {
    return std::tie(line, file, library) < std::tie(other.line, other.file, other.library);
  }
};

/// "train.py:12"
std::string cited(const SourceLine& source);

/// The sentence that leads from the user's line to the library's. Empty if there is none.
std::string library_sentence(const SourceLine& source);

/// With the line's text if the file can be read here.
Location locate(const SourceLine& source);
SourceLine source_of(const Location& location);

}  // namespace shardcheck
