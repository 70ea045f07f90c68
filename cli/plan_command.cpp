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

std::set<std::string> swept_paths(const std::vector<SpecCase>& cases) {
  std::set<std::string> seen;
  std::set<std::string> swept;
  for (const SpecCase& one : cases) {
    if (!seen.insert(one.path).second) swept.insert(one.path);
  }
  return swept;
}

class PlanCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "plan", "Allocate nothing: show memory, time, placements and ops, and check for hangs",
        reports);
    add_spec_flags(command, given_.specs, reports);
    command.add_flag("--all", given_.in_full, "List every tensor, program and op");
    add_timeline_flag(command, reports);
    add_examples(command, {"llama.yaml --set mesh.dp=128 --set hardware=h100",
                           "specs/ --snapshot plans.snap --update-snapshot"});
    return command;
  }

  void run(Reporter& reporter) override {
    reporter.begin(given_.specs.paths);
    std::vector<SpecCase> cases = spec_cases(given_.specs);
    reporter.show_plans(given_.in_full, swept_paths(cases));
    EigenSimulator simulator;
    check_cases(std::move(cases), {.simulator = simulator, .runs = false}, given_.specs.shrinks,
                reporter);
  }

 private:
  PlanArguments given_;
};

}  // namespace

std::unique_ptr<Command> plan_command() { return std::make_unique<PlanCommand>(); }

}  // namespace shardcheck
