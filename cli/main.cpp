#include <cstdio>

#include "checker/check.hpp"
#include "checker/report/report.hpp"
#include "cli/spec_command.hpp"
#include "cli/trace_command.hpp"
#include "core/files.hpp"
#include "core/parallel.hpp"

namespace shardcheck {
namespace {

void print(std::FILE* stream, const std::string& words) {
  std::fwrite(words.data(), 1, words.size(), stream);
  std::fflush(stream);
}

int run_command(int argc, const char* const* argv) {
  Options options;
  std::vector<Result> results;
  // With a report on standard output, the words for people go to standard error.
  const auto for_people = [&] { return options.json_path == "-" ? stderr : stdout; };
  try {
    if (const std::optional<int> status = parse_options(argc, argv, options)) return *status;
    set_thread_count(options.threads);
    const auto report = [&](Result result) {
      print(result.status == Status::error ? stderr : for_people(), verdict_text(result));
      if (options.command == "plan" && !result.error)
        print(for_people(), plan_text(result, options.in_full));
      results.push_back(options.json_path.empty() ? Result{{}, {}, {}, result.status}
                                                  : std::move(result));
    };
    if (options.command == "compare") {
      report(compare_arguments(options));
    } else if (options.command == "trace") {
      report(trace_job(options));
    } else {
      check_specs(options, report);
    }
    if (results.size() > 1) print(for_people(), summary_text(results));
  } catch (const std::exception&) {
    results.push_back(result_of_exception({}));
    print(stderr, results.back().error.value().report() + "\n");
  }
  if (options.json_path == "-") {
    print(stdout, json_report(results));
    if (std::ferror(stdout) != 0) throw InputError("cannot write the report to standard output");
  } else if (!options.json_path.empty()) {
    write_file(options.json_path, json_report(results));
  }
  return int(overall_status(results));
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  try {
    return shardcheck::run_command(argc, argv);
  } catch (const std::exception&) {
    const shardcheck::Result failure = shardcheck::result_of_exception({});
    if (failure.error) shardcheck::print(stderr, failure.error->report() + "\n");
    return int(failure.status);
  }
}
