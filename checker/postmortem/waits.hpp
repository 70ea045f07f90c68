#pragma once

#include "checker/postmortem/story.hpp"

// Hangs that a job's output shows by its errors, without a list of calls.
namespace shardcheck::traces {

/// A monitored barrier, and a wait for a communicator's id, name the ranks that they wait for.
std::optional<Finding> hang_of_named_ranks(const Story& story);

/// The few ranks that report nothing, in output that would have it, while the rest time out. Those
/// of `also_waiting` are known to wait from elsewhere.
std::optional<Finding> hang_of_silent_ranks(const Story& story, const std::set<int>& also_waiting);

/// Some ranks time out, and nothing shows for whom.
std::optional<Finding> hang_of_nobody(const Story& story);

/// A line for each place at which ranks time out, with the evidence to draw.
void add_timeouts(Finding& finding, const Story& story);

}  // namespace shardcheck::traces
