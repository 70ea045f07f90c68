#include "cli/compare_command.hpp"

#include "checker/commands/compare.hpp"
#include "cli/spec_cases.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {

Result compare_arguments(const Options& options) {
  EigenSimulator simulator;
  return compare_paths(
      options.paths.at(0), options.paths.at(1),
      {simulator, pinned_settings(options), options.common_only, options.atol, options.rtol});
}

}  // namespace shardcheck
