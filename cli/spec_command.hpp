#pragma once

#include <functional>

#include "checker/result.hpp"
#include "cli/options.hpp"

namespace shardcheck {

/// `run` and `plan`: checks every case of every spec, and hands each result on as it comes.
void check_specs(const Options& options, const std::function<void(Result)>& report);

/// `compare`
Result compare_arguments(const Options& options);

}  // namespace shardcheck
