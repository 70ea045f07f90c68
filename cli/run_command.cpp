#include "cli/case_runner.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {
namespace {

struct RunArguments {
  SpecArguments specs;
  RankOptions ranks;
  std::string save_path;
  std::string save_from = "reference";
  std::string record_path;
  std::string max_memory;
};

class RunCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "run", "Run the reference and the mesh, compare them, and check `expect`", reports);
    add_spec_flags(command, given_.specs, reports);
    command
        .add_option("--backend", given_.ranks.backend,
                    "What runs the mesh: this process, or a process a rank on GPUs or CPUs")
        ->check(CLI::IsMember({"sim", "cuda", "host"}));
    add_rank_flags(command, given_.ranks);
    command.add_option("--save", given_.save_path, "Save whole tensors")
        ->type_name("FILE.safetensors");
    command.add_option("--save-from", given_.save_from, "Whose tensors to save")
        ->check(CLI::IsMember({"reference", "mesh"}));
    command
        .add_option("--record", given_.record_path,
                    "Save every rank's calls and pieces, for compare")
        ->type_name("DIR");
    command
        .add_option("--max-memory", given_.max_memory,
                    "Refuse a spec that needs more, such as 8GiB (default: what is available)")
        ->type_name("SIZE");
    add_examples(command, {"specs/ --quiet --junit report.xml --html report.html",
                           "mlp.yaml --set mesh.tp=4 --set dtype=bfloat16", "mlp.yaml --shrink"});
    return command;
  }

  void run(Reporter& reporter) override {
    ranks_ = real_ranks_for(given_.ranks, reporter.options().threads);
    reporter.begin(given_.specs.paths, given_.save_path);
    EigenSimulator simulator;
    const CheckOptions check{.simulator = simulator,
                             .backend = ranks_ ? &ranks_->backend() : nullptr,
                             .max_memory = parse_size("--max-memory", given_.max_memory),
                             .save_path = given_.save_path,
                             .saves_mesh = given_.save_from == "mesh",
                             .record_path = given_.record_path};
    std::vector<SpecCase> cases = spec_cases(given_.specs);
    if (!given_.save_path.empty()) require_one_case(cases, "--save");
    if (!given_.record_path.empty()) require_one_case(cases, "--record");
    check_cases(std::move(cases), check, given_.specs.shrinks, reporter);
  }

  void end(int exit_status) override {
    if (ranks_) ranks_->end(exit_status);
  }

 private:
  RunArguments given_;
  std::unique_ptr<RealRanks> ranks_;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }

}  // namespace shardcheck
