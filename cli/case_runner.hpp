#pragma once

#include "checker/commands/check.hpp"
#include "cli/reporter.hpp"
#include "cli/spec_cases.hpp"

namespace shardcheck {

/// Checks every case, several at once where it can, and hands on each result in the cases' order.
void check_cases(std::vector<SpecCase> cases, const CheckOptions& check, bool shrinks,
                 Reporter& reporter);

}  // namespace shardcheck
