#include "cli/case_runner.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {
namespace {

struct PlanArguments {
  SpecArguments specs;
  bool in_full = false;
};

class PlanCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "plan",
        "Allocate nothing: show placements, ops, bytes and memory, and check for hangs", reports);
    add_spec_flags(command, given_.specs, reports);
    command.add_flag("--all", given_.in_full, "List every tensor, program and op");
    add_examples(command, {"llama.yaml --set mesh.dp=128",
                           "specs/ --snapshot plans.snap --update-snapshot"});
    return command;
  }

  void run(Reporter& reporter) override {
    reporter.begin(given_.specs.paths);
    reporter.show_plans(given_.in_full);
    EigenSimulator simulator;
    check_cases(spec_cases(given_.specs), {.simulator = simulator, .runs = false},
                given_.specs.shrinks, reporter);
  }

 private:
  PlanArguments given_;
};

}  // namespace

std::unique_ptr<Command> plan_command() { return std::make_unique<PlanCommand>(); }

}  // namespace shardcheck
