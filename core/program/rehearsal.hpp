#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "core/comm/matcher.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// Where a mesh's programs get stuck. Postings' positions are in the ranks' schedules.
struct Stall {
  Matcher matcher;
  std::optional<Meeting> mismatched;  ///< If there is none, the ranks in `matcher.waiting()` hang.
  std::deque<Signature> signatures;   ///< What the postings point to.
};

/// Plays every rank's calls with no data. Null if all match and every rank reaches its end.
std::unique_ptr<Stall> rehearse_calls(const MeshProgram& programs);

}  // namespace shardcheck
