#include "checker/commands/launched_job.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {
namespace {

// How the Python package asks for the verdict of `capture` or `verify`. The two ship together, so
// it is left out of the help, and is no part of what a release promises.
class VerdictCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "verdict", "Judge the records of a job that the Python package has run", reports);
    command.group("");
    command.add_option("record", job_.record, "The record of the mesh")->required();
    command.add_option("--label", job_.label, "What the report calls it")->required();
    command.add_option("--reference", job_.reference, "The record of the same code on one rank");
    command.add_option("--against", job_.against, "A spec, or an earlier capture");
    command.add_option("--habits", job_.habits, "The mesh's data, masks and optimizer state");
    command.add_flag("--skips-tensors", job_.skips_tensors, "Some are not compared");
    add_set_flag(command, settings_);
    add_tolerance_flags(command, atol_, rtol_);
    return command;
  }

  void run(Reporter& reporter) override {
    reporter.begin({job_.record, job_.reference, job_.against});
    EigenSimulator simulator;
    reporter.add(judge_launched_job(job_, {.simulator = simulator,
                                           .settings = parse_settings(settings_),
                                           .atol = atol_,
                                           .rtol = rtol_}));
  }

 private:
  LaunchedJob job_;
  std::vector<std::string> settings_;
  std::optional<double> atol_;
  std::optional<double> rtol_;
};

}  // namespace

std::unique_ptr<Command> verdict_command() { return std::make_unique<VerdictCommand>(); }

}  // namespace shardcheck
