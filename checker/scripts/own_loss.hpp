#pragma once

#include "checker/scripts/wholes.hpp"
#include "core/base/finding.hpp"

namespace shardcheck::scripts {

constexpr int own_loss_directions = 3;

struct OwnLossVerdict {
  std::optional<Finding> finding = {};
  std::string doubt = {};  ///< Why it shows nothing either way.
  Margin margin = {};      ///< How far the gradient is turned from the loss's, as a share.
};

/// Holds the first step's gradient against how the mean of the ranks' losses changes when the
/// params are moved a little. It needs no reference, and cannot tell whether the loss is the right
/// one.
///
/// If moving the params by `v` changes the loss by 3e-8, and the gradient times `v` is 6e-8 for
/// that and every other direction, then the gradient is the loss's own, but twice too large.
OwnLossVerdict judge_by_own_loss(const ScriptRun& mesh, const std::vector<ScriptRun>& nudged);

/// Why moving the params would be of no use, if it would not.
std::optional<std::string> why_no_own_loss(const ScriptRun& mesh);

}  // namespace shardcheck::scripts
