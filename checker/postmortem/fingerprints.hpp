#pragma once

#include "checker/postmortem/story.hpp"

namespace shardcheck::traces {

/// The collective whose fingerprints differ. PyTorch compares more than a call's terms: its shape,
/// its device and its number. So the ranks are sorted by all that their lines say. Without those,
/// gloo or NCCL may still complain of a message of the wrong size.
std::optional<Finding> find_unlike_fingerprints(const Story& story);

}  // namespace shardcheck::traces
