#pragma once

#include "checker/postmortem/deaths.hpp"

namespace shardcheck::traces {

/// A `crash`, with the line that shows it and what to do next.
Finding finding_of_death(const Story& story, const Death& death);

/// The same for a job that its scheduler has ended, or of which a launcher says only that it
/// failed.
Finding finding_of_ending(const Story& story, const Incident& ending);

}  // namespace shardcheck::traces
