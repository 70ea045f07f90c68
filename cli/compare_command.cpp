#include "checker/commands/compare.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {
namespace {

struct CompareArguments {
  std::vector<std::string> paths;
  std::vector<std::string> settings;
  bool common_only = false;
  std::optional<double> atol;
  std::optional<double> rtol;
};

class CompareCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "compare", "Hold a record or a tensor file against another, or against a spec",
        reports);
    command
        .add_option("paths", given_.paths,
                    "The standard, then what is held against it: records, .safetensors or .npy "
                    "files; the first may be a spec")
        ->type_name("A B")
        ->expected(2)
        ->required();
    add_set_flag(command, given_.settings);
    command.add_flag("--common", given_.common_only, "Compare only what both hold");
    add_tolerance_flags(command, given_.atol, given_.rtol);
    add_examples(command,
                 {"model.yaml record/", "before.safetensors after.safetensors --rtol 1e-3"});
    return command;
  }

  void run(Reporter& reporter) override {
    reporter.begin(given_.paths);
    EigenSimulator simulator;
    reporter.add(compare_paths(given_.paths.at(0), given_.paths.at(1),
                               {.simulator = simulator,
                                .settings = parse_settings(given_.settings),
                                .common_only = given_.common_only,
                                .atol = given_.atol,
                                .rtol = given_.rtol}));
  }

 private:
  CompareArguments given_;
};

}  // namespace

std::unique_ptr<Command> compare_command() { return std::make_unique<CompareCommand>(); }

}  // namespace shardcheck
