#include <map>

#include "checker/commands/check.hpp"
#include "cli/command.hpp"
#include "cli/real_ranks.hpp"
#include "core/base/platform/process.hpp"

namespace shardcheck {
namespace {

[[noreturn]] void refuse_usage(const CLI::App& app, const CLI::ParseError& error,
                               const char* first_word) {
  if (!app.get_subcommands().empty())
    throw InputError(error.what(),
                     text("see `shardcheck {} --help`", app.get_subcommands()[0]->get_name()));
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) names.push_back(command->get_name());
  }
  const std::string near = first_word ? suggestion(first_word, names) : "";
  throw InputError("the first word must be a command: " + join(names, ", "),
                   near.empty() ? "see `shardcheck --help`" : near);
}

// An empty value usually comes from a variable that is not set. Taken as no value, it would drop a
// gate or a report without a word. An empty `--only` drops nothing: it chooses every case.
void refuse_empty_values(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->get_items_expected_min() > 0 && !option->check_lname("only"))
      option->check([](const std::string& value) { return value.empty() ? "it is empty" : ""; });
  }
}

// Null if help or the version was asked for, and has been printed. Bad usage is an InputError, with
// `reports` filled in as far as it could be.
std::unique_ptr<Command> parse_command(int argc, const char* const* argv, ReportOptions& reports) {
  CLI::App app(
      "Finds wrong gradients and hangs in a parallel plan, by holding it against one device.",
      "shardcheck");
  app.set_version_flag("--version", "shardcheck " SHARDCHECK_VERSION);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n  shardcheck init\n  shardcheck run mlp.yaml\n  shardcheck plan mlp.yaml --set "
      "mesh.tp=8\n\n"
      "Exit status: 0 passed, 1 a check failed, 2 bad input, 3 the check could not be made.");
  std::map<const CLI::App*, std::unique_ptr<Command>> commands;
  for (const auto make :
       {run_command, plan_command, search_command, compare_command, conform_command, trace_command,
        verdict_command, script_verdict_command, init_command, schema_command}) {
    std::unique_ptr<Command> command = make();
    CLI::App& added = command->add_to(app, reports);
    refuse_empty_values(added);
    commands[&added] = std::move(command);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    app.exit(done);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    refuse_usage(app, error, argc > 1 ? argv[1] : nullptr);
  }
  return std::move(commands.at(app.get_subcommands()[0]));
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  using namespace shardcheck;
  survive_file_size_limit();
  ReportOptions reports;
  Reporter reporter(reports);
  std::unique_ptr<Command> command;
  try {
    serve_if_started_as_rank();
    command = parse_command(argc, argv, reports);
    if (!command) return 0;
    command->run(reporter);
  } catch (const std::exception&) {
    reporter.add_failure(result_of_exception({}));
  }
  const int status = reporter.finish();
  if (command) command->end(status);
  return status;
}
