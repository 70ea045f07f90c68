#include <csignal>

#include "checker/check.hpp"
#include "cli/built_in.hpp"
#include "cli/reporter.hpp"
#include "cli/spec_command.hpp"
#include "cli/trace_command.hpp"
#include "core/files.hpp"
#include "core/parallel.hpp"

namespace shardcheck {
namespace {

void run_command(const Options& options, Reporter& reporter) {
  if (options.command == "init") return write_standard_output(write_starter(options));
  if (options.command == "schema") return write_standard_output(schema_text(options));
  set_thread_count(options.threads);
  reporter.begin();
  if (options.command == "compare") return reporter.add(compare_arguments(options));
  if (options.command == "trace") return reporter.add(trace_job(options));
  check_specs(options, reporter);
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  using namespace shardcheck;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then an error like a full disk.
  Options options;
  Reporter reporter(options);
  try {
    if (const std::optional<int> status = parse_options(argc, argv, options)) return *status;
    run_command(options, reporter);
  } catch (const std::exception&) {
    reporter.add_failure(result_of_exception({}));
  }
  return reporter.finish();
}
