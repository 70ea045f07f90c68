#pragma once

#include "checker/commands/check.hpp"

namespace shardcheck {

struct SearchOptions {
  Simulator& simulator;
  int ranks = 1;
  int shown = 5;
  /// Told what share is done, perhaps by several threads at once.
  std::function<void(double)> on_progress = [](double) {};
  /// Told of each stage of the search as it begins.
  std::function<void(const std::string&)> on_stage = [](const std::string&) {};
};

/// The fastest plans that fit, best first and at most one for each mesh. Each has passed all that
/// `plan` checks. If there is none, the one result is a failure that says why. Throws InputError if
/// the spec is bad.
std::vector<Result> search_plans(const Yaml& document, const std::string& path,
                                 const Settings& pinned, const SearchOptions& options);

}  // namespace shardcheck
