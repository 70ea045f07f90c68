#include "checker/commands/trace_paths.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"

namespace shardcheck {
namespace {

struct TraceArguments {
  std::vector<std::string> paths;
  std::string spec_path;
  std::vector<std::string> settings;
};

class TraceCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "trace", "Name a real job's first failure, from its output, dumps or record", reports);
    command
        .add_option("paths", given_.paths,
                    "Logs and dumps, folders of them, or one record; - is standard input")
        ->type_name("PATH")
        ->required();
    CLI::Option* spec =
        command.add_option("--spec", given_.spec_path, "Also hold the calls against this plan")
            ->type_name("SPEC");
    add_set_flag(command, given_.settings)->needs(spec);
    add_snapshot_flags(command, reports);
    add_examples(command, {"slurm-1234.out dumps/", "job.log --spec model.yaml",
                           "captured/ --snapshot calls.snap"});
    return command;
  }

  void run(Reporter& reporter) override {
    std::vector<std::string> inputs = given_.paths;
    inputs.push_back(given_.spec_path);
    reporter.begin(inputs);
    reporter.add(trace_paths(given_.paths, given_.spec_path, parse_settings(given_.settings)));
  }

 private:
  TraceArguments given_;
};

}  // namespace

std::unique_ptr<Command> trace_command() { return std::make_unique<TraceCommand>(); }

}  // namespace shardcheck
