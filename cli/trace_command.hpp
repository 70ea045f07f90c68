#pragma once

#include "checker/result/result.hpp"
#include "cli/options.hpp"

namespace shardcheck {

/// `trace`: the verdict on the job that left these dumps and logs.
Result trace_job(const Options& options);

}  // namespace shardcheck
