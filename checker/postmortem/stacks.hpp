#pragma once

#include "checker/calls/hang.hpp"
#include "checker/postmortem/story.hpp"

namespace shardcheck::traces {

/// The few processes that py-spy finds elsewhere, while the rest wait in a collective.
HangVerdict hang_in_stacks(const Story& story);

}  // namespace shardcheck::traces
