#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/location.hpp"

namespace shardcheck {

enum class FindingKind : uint8_t { value, replica, hang, mismatch, sequence, budget };

inline const std::vector<std::string>& finding_kind_names() {
  static const std::vector<std::string> names{"value",    "replica",  "hang",
                                              "mismatch", "sequence", "budget"};
  return names;
}

inline const std::string& to_string(FindingKind kind) {
  return finding_kind_names().at(size_t(kind));
}

struct Evidence;

/// Something wrong. docs/reports.md gives the meaning of each field.
struct Finding {
  FindingKind kind = FindingKind::value;
  std::string message = {};  ///< One line, and then any details on lines of their own.
  Location location = {};
  std::string tensor = {};
  std::optional<int> step = {};
  std::string axis = {};
  std::optional<double> factor = {};
  std::vector<int> ranks = {};
  std::string fix = {};
  int64_t consequences = 0;  ///< Later tensors that differ because of it.
  std::shared_ptr<const Evidence> evidence = {};
  bool is_finite = true;  ///< False if the tensor holds an infinity or a NaN. Not in reports.
};

}  // namespace shardcheck
