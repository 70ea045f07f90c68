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

  bool operator==(const SourceLine&) const = default;
  bool operator<(const SourceLine& other) const {
    return std::tie(line, file) < std::tie(other.line, other.file);
  }
};

/// With the line's text if the file can be read here.
Location locate(const SourceLine& source);
SourceLine source_of(const Location& location);

}  // namespace shardcheck
