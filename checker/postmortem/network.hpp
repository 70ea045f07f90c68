#pragma once

#include "checker/postmortem/story.hpp"

namespace shardcheck::traces {

/// The connections that have failed, for a job in which no death explains them. It is a `crash` if
/// they show that some process has gone without a word.
std::optional<Finding> find_lost_connections(const Story& story);

}  // namespace shardcheck::traces
