#include "checker/commands/trace_paths.hpp"

#include "checker/commands/check.hpp"
#include "checker/commands/trace.hpp"
#include "checker/importers/common/input_file.hpp"
#include "compiler/compile.hpp"
#include "core/base/stopwatch.hpp"

namespace shardcheck {
namespace {

Compiled compile_plan(const std::string& path, const Settings& pinned) {
  const Yaml document = load_document(path);
  const Settings settings = only_case(document, pinned, "--spec");
  Compiled compiled = compile(read_spec(with_settings(document, settings)), {.for_running = false});
  if (compiled.error_after_call) throw InputError(*compiled.error_after_call);
  return compiled;
}

}  // namespace

Result trace_paths(const std::vector<std::string>& paths, const std::string& spec_path,
                   const Settings& settings) {
  const Stopwatch stopwatch;
  const std::string first = paths[0] == traces::standard_input ? "standard input" : paths[0];
  Result result{paths.size() == 1 ? first : text("{} and {} more", first, paths.size() - 1)};
  try {
    std::optional<Compiled> plan;
    if (!spec_path.empty()) plan = compile_plan(spec_path, settings);
    traces::diagnose_job(traces::read_sources(paths), plan ? &plan->mesh : nullptr, result);
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace shardcheck
