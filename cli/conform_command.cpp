#include "cli/command.hpp"
#include "cli/flags.hpp"

namespace shardcheck {
namespace {

class ConformCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& reports) override {
    CLI::App& command = add_checking_command(
        app, "conform", "Hold every collective and primitive of a backend against the simulator",
        reports);
    command.add_option("--backend", rank_options_.backend, "GPUs over NCCL, or CPUs over MPI")
        ->check(CLI::IsMember({"cuda", "host"}))
        ->required();
    command
        .add_option("--ranks", options_.ranks,
                    "How many ranks (default: the launcher's, or one for each GPU, or 4)")
        ->type_name("N")
        ->check(CLI::Range(1, 1 << 16).description(""));
    command.add_option("--bytes", options_.bytes, "The size of the timed buffers (default: 4MiB)")
        ->type_name("SIZE");
    command.add_flag("--quick", options_.is_quick,
                     "Try each kind of call and kernel, in far fewer cases");
    command
        .add_option("--hardware", options_.hardware_path,
                    "Write the links that it measures, as a file for a spec to include")
        ->type_name("FILE");
    add_rank_flags(command, rank_options_);
    add_examples(command, {"--backend cuda", "--backend host --ranks 3 --bytes 1MiB"});
    return command;
  }

  void run(Reporter& reporter) override {
    ranks_ = real_ranks_for(rank_options_, reporter.options().threads);
    reporter.begin({});
    reporter.add(ranks_->conform(options_, [&](const std::string& line) { reporter.say(line); }));
  }

  void end(int exit_status) override {
    if (ranks_) ranks_->end(exit_status);
  }

 private:
  ConformOptions options_;
  RankOptions rank_options_;
  std::unique_ptr<RealRanks> ranks_;
};

}  // namespace

std::unique_ptr<Command> conform_command() { return std::make_unique<ConformCommand>(); }

}  // namespace shardcheck
