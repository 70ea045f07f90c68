#include "checker/commands/search.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"
#include "compiler/syntax/limits.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {
namespace {

struct SearchArguments {
  std::string path;
  std::vector<std::string> settings;
  int ranks = 1;
  int top = 5;
};

std::string command_for(const Result& plan) {
  std::string line = "shardcheck plan " + as_shell_word(plan.spec);
  for (const auto& [key, value] : plan.settings)
    line += " --set " + as_shell_word(text("{}={}", key, value));
  return line;
}

class SearchCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "search", "Find the fastest plans of a spec that fit its `hardware`", reports);
    command.add_option("spec", given_.path, "A spec file")->type_name("SPEC")->required();
    command.add_option("--ranks", given_.ranks, "How many ranks the mesh has")
        ->type_name("N")
        ->check(CLI::Range(1, int(limits::ranks)).description(""))
        ->required();
    command.add_option("--top", given_.top, "How many plans to show (default: 5)")
        ->type_name("N")
        ->check(CLI::Range(1, 100).description(""));
    add_set_flag(command, given_.settings);
    add_timeline_flag(command, reports);
    add_examples(command, {"llama.yaml --ranks 512",
                           "llama.yaml --ranks 64 --set hardware=b200 --set mesh.cp=1"});
    return command;
  }

  void run(Reporter& reporter) override {
    reporter.begin({given_.path});
    EigenSimulator simulator;
    std::string stage;
    std::vector<Result> plans = search_plans(
        load_document(given_.path), given_.path, parse_settings(given_.settings),
        {.simulator = simulator,
         .ranks = given_.ranks,
         .shown = given_.top,
         .on_progress = [&](double share) { reporter.set_progress(share, stage); },
         .on_stage = [&](const std::string& words) { reporter.say((stage = words) + "\n"); }});
    std::string commands;
    for (size_t place = 0; place < plans.size(); ++place)
      commands += text("  {}. {}\n", place + 1, command_for(plans[place]));
    reporter.show_ranking(commands);
    for (Result& plan : plans) reporter.add(std::move(plan));
  }

 private:
  SearchArguments given_;
};

}  // namespace

std::unique_ptr<Command> search_command() { return std::make_unique<SearchCommand>(); }

}  // namespace shardcheck
