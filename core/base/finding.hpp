#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/location.hpp"
#include "core/base/tensor_id.hpp"

namespace shardcheck {

enum class FindingKind : uint8_t {
  value,
  replica,
  hang,
  mismatch,
  sequence,
  budget,
  race,
  data,
  crash,
  network
};

inline const std::vector<std::string>& finding_kind_names() {
  static const std::vector<std::string> names{"value",  "replica", "hang", "mismatch", "sequence",
                                              "budget", "race",    "data", "crash",    "network"};
  return names;
}

inline const std::string& to_string(FindingKind kind) {
  return finding_kind_names().at(size_t(kind));
}

/// What a dead job's owner, or a scheduler, should do next.
enum class Remedy : uint8_t { exclude_hosts, change_code, resubmit, investigate };

struct Evidence;

/// Something wrong. docs/reports.md gives the meaning of each field.
struct Finding {
  FindingKind kind = FindingKind::value;
  std::string headline = {};  ///< What is wrong, in one line.
  Location location = {};
  TensorId tensor = {};  ///< With no name if it is about none.
  std::optional<int> step = {};
  std::string axis = {};
  std::optional<double> factor = {};
  std::vector<int> ranks = {};
  /// Sentences that follow the headline. One that starts with a space is quoted, and not wrapped.
  std::vector<std::string> details = {};
  std::string fix = {};
  int64_t consequences = 0;  ///< Later tensors that differ, or ranks that time out, from it.
  std::shared_ptr<const Evidence> evidence = {};
  bool is_finite = true;   ///< False if the tensor holds an infinity or a NaN. Not in reports.
  std::string cause = {};  ///< A name that stays the same, such as `missing-wait`.
  std::vector<std::string> hosts = {};  ///< Of a real job: those that it points to.
  std::optional<Remedy> remedy = {};

  /// The headline, and each detail on a line of its own.
  std::string message() const {
    std::string lines = headline;
    for (const std::string& detail : details) lines += "\n" + detail;
    return lines;
  }
};

}  // namespace shardcheck
