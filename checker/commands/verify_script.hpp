#pragma once

#include "checker/result/result.hpp"
#include "checker/scripts/runner.hpp"

namespace shardcheck {

struct ScriptOptions {
  std::string label;                      ///< What the report calls the script.
  std::vector<std::string> allowed = {};  ///< Findings with these causes become warnings.
  bool is_strict = false;                 ///< All other warnings become findings.
  bool has_kept = false;                  ///< It is also held against a kept run.
  /// The settings of each combination of a sweep. All have the same keys.
  std::vector<std::vector<std::pair<std::string, std::string>>> combinations = {{}};
};

/// The one verdict on each combination of a script. It asks `run` for the script as written,
/// widened, and on one rank, and for more runs only where those leave a question open. It never
/// throws.
std::vector<Result> verify_script(const ScriptOptions& options, const scripts::Runner& run);

}  // namespace shardcheck
