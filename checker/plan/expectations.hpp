#pragma once

#include "checker/result/result.hpp"
#include "compiler/spec/expectations.hpp"

namespace shardcheck {

/// Holds a summarised plan against every expectation that needs no values. `sequence` findings come
/// before `budget` ones.
std::vector<Finding> check_plan_expectations(const Expectations& expect, const Result& plan);

/// Whether the first finding is the one that `expect.fails` describes.
bool is_expected_failure(const ExpectedFailure& fails, const std::vector<Finding>& findings);

}  // namespace shardcheck
