#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace shardcheck::traces {

/// Finds which of many fixed strings a line holds, in one pass. Nearly all lines of a log are of no
/// use to most readers, and a search for each string in turn would take most of the time.
class MarkFinder {
 public:
  /// `mark` has six bytes or more, and outlives the finder. `owner` is below 64.
  void add(std::string_view mark, size_t owner);

  /// A bit for each owner of a mark in `line`.
  uint64_t owners_in(std::string_view line) const;

 private:
  // Four bytes are looked up at every third place of a line, so each mark has three entries.
  struct Entry {
    uint32_t bytes = 0;
    uint16_t next = 0;  // With the same hash.
    size_t offset = 0;
    std::string_view mark = {};
    uint64_t owner = 0;
  };

  std::vector<uint16_t> first_of_hash_ = std::vector<uint16_t>(size_t{1} << 14);
  std::vector<Entry> entries_{1};  // Entry 0 ends every list.
};

}  // namespace shardcheck::traces
