#include "checker/commands/check.hpp"
#include "cli/built_in.hpp"
#include "cli/compare_command.hpp"
#include "cli/real_ranks.hpp"
#include "cli/reporter.hpp"
#include "cli/spec_command.hpp"
#include "cli/trace_command.hpp"
#include "core/base/files.hpp"
#include "core/base/parallel.hpp"
#include "core/base/platform/process.hpp"
#include "real/job/rank.hpp"

namespace shardcheck {
namespace {

void run_command(const Options& options, real::RealBackend* backend, Reporter& reporter) {
  if (options.command == "init") return write_standard_output(write_starter(options));
  if (options.command == "schema") return write_standard_output(schema_text(options));
  set_thread_count(options.threads);
  reporter.begin();
  if (options.command == "compare") return reporter.add(compare_arguments(options));
  if (options.command == "trace") return reporter.add(trace_job(options));
  if (options.command == "conform") {
    return reporter.add(
        conform_backend(*backend, options, [&](const std::string& line) { reporter.say(line); }));
  }
  check_specs(options, backend, reporter);
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  using namespace shardcheck;
  survive_file_size_limit();
  Options options;
  Reporter reporter(options);
  std::unique_ptr<real::RealBackend> backend;
  try {
    real::serve_if_started_as_rank();
    if (const std::optional<int> status = parse_options(argc, argv, options)) return *status;
    backend = make_real_backend(options);
    run_command(options, backend.get(), reporter);
  } catch (const std::exception&) {
    reporter.add_failure(result_of_exception({}));
  }
  const int status = reporter.finish();
  if (backend) backend->end(status);
  return status;
}
