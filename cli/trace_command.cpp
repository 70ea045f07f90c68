#include "cli/trace_command.hpp"

#include "checker/commands/check.hpp"
#include "checker/commands/trace.hpp"
#include "cli/spec_cases.hpp"
#include "compiler/compile.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck {
namespace {

Compiled compile_plan(const Options& options) {
  const Yaml document = load_document(options.spec_path);
  const Settings settings = only_case(document, pinned_settings(options), "--spec");
  Compiled compiled = compile(read_spec(with_settings(document, settings)), {.for_running = false});
  if (compiled.error_after_call) throw InputError(*compiled.error_after_call);
  return compiled;
}

}  // namespace

Result trace_job(const Options& options) {
  const Stopwatch stopwatch;
  const std::vector<std::string>& paths = options.paths;
  Result result{paths.size() == 1 ? paths[0] : text("{} and {} more", paths[0], paths.size() - 1)};
  try {
    std::optional<Compiled> plan;
    if (!options.spec_path.empty()) plan = compile_plan(options);
    traces::diagnose_job(traces::read_sources(paths), plan ? &plan->mesh : nullptr, result);
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace shardcheck
