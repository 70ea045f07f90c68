#pragma once

#include "checker/result/result.hpp"
#include "compiler/syntax/settings.hpp"

namespace shardcheck {

/// Diagnoses the job whose dumps, logs or record are at `paths`. With a `spec_path`, its calls are
/// also held against that plan. It never throws: bad input is a result too.
Result trace_paths(const std::vector<std::string>& paths, const std::string& spec_path = {},
                   const Settings& settings = {});

}  // namespace shardcheck
