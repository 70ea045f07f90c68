#pragma once

#include "checker/result/result.hpp"
#include "cli/options.hpp"

namespace shardcheck {

/// `compare`
Result compare_arguments(const Options& options);

}  // namespace shardcheck
