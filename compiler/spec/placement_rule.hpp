#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/ops/placement_request.hpp"

namespace shardcheck {

/// A placement as a spec writes it, before the tensor is known.
struct PlacementRule {
  struct Entry {
    int axis = 0;
    std::optional<int64_t> dim = {};  ///< For a cut. It may be negative.
    Cut cut = {};
    std::optional<Reduction> partial = {};
    Location location = {};
    bool is_grouped = false;
  };

  std::string pattern;  ///< The names that it is for.
  Location location;
  std::vector<Entry> entries = {};
  std::optional<int> ndim = {};  ///< For the by-dim spelling, which settles every axis.
};

/// Combines the rules whose pattern matches one of a tensor's `names`; nothing if none does.
std::optional<PlacementRequest> request_for(const std::vector<PlacementRule>& rules,
                                            const std::vector<std::string>& names, int ndim,
                                            const Mesh& mesh);

}  // namespace shardcheck
