#include "cli/flags.hpp"

#include <cstdlib>

namespace shardcheck {

CLI::App& add_checking_command(CLI::App& app, const char* name, const char* job,
                               ReportOptions& reports) {
  CLI::App& command = *app.add_subcommand(name, job);
  // These are stored as they are read, so that bad usage further on can be reported in them.
  command.add_option("--json", reports.json_path, "Also write a JSON report; - is standard output")
      ->type_name("FILE")
      ->trigger_on_parse();
  command.add_option("--junit", reports.junit_path, "The same in JUnit XML")
      ->type_name("FILE")
      ->trigger_on_parse();
  command.add_option("--html", reports.html_path, "The same as one web page")
      ->type_name("FILE")
      ->trigger_on_parse();
  command.add_flag("--github", reports.annotates, "Print annotations for GitHub Actions");
  command.add_flag("-q,--quiet", reports.is_quiet,
                   "Print only what does not pass, and the summary");
  command.add_option("--threads", reports.threads, "Threads to use (default: all cores)")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
  return command;
}

void add_spec_flags(CLI::App& command, SpecArguments& given, ReportOptions& reports) {
  command.add_option("specs", given.paths, "Spec files, or folders of them")
      ->type_name("SPEC")
      ->required();
  add_set_flag(command, given.settings);
  command
      .add_option("--only", given.only, "Check only cases whose path or settings hold this text")
      ->type_name("TEXT")
      ->allow_extra_args(false);
  command.add_flag("--shrink", given.shrinks,
                   "For a finding, look for the smallest mesh and vars that show it");
  add_snapshot_flags(command, reports);
}

void add_snapshot_flags(CLI::App& command, ReportOptions& reports) {
  CLI::Option* file = command
                          .add_option("--snapshot", reports.snapshot_path,
                                      "Fail if calls, bytes or memory differ from this file")
                          ->type_name("FILE");
  command.add_flag("--update-snapshot", reports.updates_snapshot, "Write what passes to that file")
      ->needs(file);
}

void add_timeline_flag(CLI::App& command, ReportOptions& reports) {
  command
      .add_option("--timeline", reports.timeline_path,
                  "Write the estimated step as a trace that Perfetto opens")
      ->type_name("FILE");
}

CLI::Option* add_set_flag(CLI::App& command, std::vector<std::string>& assignments) {
  return command
      .add_option("--set", assignments, "Override a key of the spec, as in --set mesh.tp=4")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_tolerance_flags(CLI::App& command, std::optional<double>& atol,
                         std::optional<double>& rtol) {
  command.add_option("--atol", atol, "Allow this difference, in place of rounding's")
      ->type_name("X")
      ->check(CLI::Range(0.0, 1e300).description(""));
  command.add_option("--rtol", rtol, "The same, as a share of a tensor's largest magnitude")
      ->type_name("X")
      ->check(CLI::Range(0.0, 1e300).description(""));
}

void add_rank_flags(CLI::App& command, RankOptions& options) {
  command
      .add_option("--timeout", options.timeout,
                  "End the job when real ranks have not moved on for this long (default: 120)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 1e6).description(""));
  command.add_flag("--share-gpus", options.shares_gpus,
                   "Let several ranks use one GPU, which NCCL does not support");
  command
      .add_option("--rendezvous", options.rendezvous,
                  "Where rank 0 listens for a launcher's other ranks (default: by its variables)")
      ->type_name("HOST:PORT");
}

void add_examples(CLI::App& command, const std::vector<std::string>& arguments) {
  const std::string start = text("\n  shardcheck {} ", command.get_name());
  command.footer("Examples:" + start + join(arguments, start));
}

Settings parse_settings(const std::vector<std::string>& assignments) {
  Settings settings;
  for (const std::string& assignment : assignments) settings.push_back(parse_setting(assignment));
  return settings;
}

std::optional<double> parse_size(std::string_view flag, const std::string& written) {
  if (written.empty()) return std::nullopt;
  char* rest = nullptr;
  const double amount = std::strtod(written.c_str(), &rest);
  const std::optional<double> unit = trimmed(rest).empty() ? 1 : byte_unit(trimmed(rest));
  if (!unit || !(amount > 0))
    throw InputError(text("{} takes a size such as 8GiB, not `{}`", flag, written));
  return amount * *unit;
}

}  // namespace shardcheck
