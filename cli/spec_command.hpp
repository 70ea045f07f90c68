#pragma once

#include "checker/result.hpp"
#include "cli/options.hpp"
#include "cli/reporter.hpp"

namespace shardcheck {

/// `run` and `plan`: checks every case of every spec, and hands each result on as it comes.
void check_specs(const Options& options, Reporter& reporter);

/// `compare`
Result compare_arguments(const Options& options);

}  // namespace shardcheck
