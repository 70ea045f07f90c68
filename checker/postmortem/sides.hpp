#pragma once

#include <string>
#include <vector>

#include "checker/importers/text/prefixes.hpp"

namespace shardcheck::traces {

/// Processes of which the same is said.
struct Side {
  std::string words;
  std::vector<Speaker> members = {};

  /// Those that are known, ascending.
  std::vector<int> ranks() const;

  /// "  ranks 0-2 are WORDS", or "  process 4102 is WORDS"
  std::string line(std::string_view singular, std::string_view plural) const;
};

/// The smallest comes first.
std::vector<Side> sides_of(const std::vector<std::pair<Speaker, std::string>>& said);

/// All but the largest as one; it has no members on a tie.
Side minority_of(const std::vector<Side>& sides);

}  // namespace shardcheck::traces
