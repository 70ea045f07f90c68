#pragma once

#include "checker/result/result.hpp"
#include "checker/scripts/runner.hpp"

namespace shardcheck {

struct ScriptOptions {
  std::string label;                      ///< What the report calls the script.
  std::vector<std::string> allowed = {};  ///< Findings with these causes become warnings.
  bool is_strict = false;                 ///< All other warnings become findings.
};

/// The one verdict on a script. It asks `run` for the script as written, widened, and on one rank,
/// and for more runs only where those leave a question open. It never throws.
Result verify_script(const ScriptOptions& options, const scripts::Runner& run);

}  // namespace shardcheck
