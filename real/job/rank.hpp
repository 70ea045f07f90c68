#pragma once

#include "real/job/launcher.hpp"

namespace shardcheck::real {

/// Joins the job, does what the checker asks, and ends the process with the job's exit status.
[[noreturn]] void serve_as_rank(const Launch& launch, double timeout);

/// The same in a process that the checker has started as a rank. In any other, it returns.
void serve_if_started_as_rank();

}  // namespace shardcheck::real
