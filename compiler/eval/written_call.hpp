#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/location.hpp"
#include "core/mesh/mesh.hpp"
#include "core/tensor/reduction.hpp"

namespace shardcheck {

/// A call in a block, as the first rank to reach it read it.
struct WrittenCall {
  Location location;
  std::string step;
  Axes axes;
  std::optional<Reduction> op = {};  ///< If its function takes one.

  /// If a gradient can reach it: its `backward`, and each rule that its function has.
  std::string backward = {};
  std::vector<std::string> backward_rules = {};

  std::map<std::string, Location> arguments = {};  ///< Of those of the above that it spells out.

  /// The call on one line, as it would read with `value` for `parameter`.
  std::string text_with(const std::string& parameter, const std::string& value) const;
};

using WrittenCalls = std::vector<WrittenCall>;

}  // namespace shardcheck
