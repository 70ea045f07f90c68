#pragma once

#include <optional>
#include <string>

#include "checker/result/result.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

struct CompareOptions {
  Simulator& simulator;
  Settings settings = {};
  bool common_only = false;
  std::optional<double> atol = {};
  std::optional<double> rtol = {};
  bool compares_calls = true;
  std::string hint_for_gaps = "To compare only what both hold, add --common.";
};

/// Holds the record or tensor file `second` against `first`, which may also be a spec. It never
/// throws: bad input is a result too.
Result compare_paths(const std::string& first, const std::string& second,
                     const CompareOptions& options);

}  // namespace shardcheck
