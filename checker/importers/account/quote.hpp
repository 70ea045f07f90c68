#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shardcheck::traces {

/// A line of a log.
struct Quote {
  int file = 0;
  int64_t line = 0;
  int64_t moment = 0;  ///< Counts the lines of all files, as they are read.
  std::optional<int64_t> time = {};
  std::string words = {};
};

/// Whether `a` is known to be earlier, by their times or else by their order in one file.
inline bool precedes(const Quote& a, const Quote& b) {
  if (a.time && b.time && *a.time != *b.time) return *a.time < *b.time;
  return a.file == b.file && a.moment < b.moment;
}

}  // namespace shardcheck::traces
