#pragma once

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/reporter.hpp"

namespace shardcheck {

/// One subcommand, which holds its own options.
class Command {
 public:
  virtual ~Command() = default;

  /// Adds the subcommand, whose flags then fill in its options and `reports`.
  virtual CLI::App& add_to(CLI::App& app, ReportOptions& reports) = 0;
  virtual void run(Reporter& reporter) = 0;
  /// Once the reports are written, even if `run` has thrown.
  virtual void end(int /*exit_status*/) {}
};

std::unique_ptr<Command> run_command();
std::unique_ptr<Command> plan_command();
std::unique_ptr<Command> search_command();
std::unique_ptr<Command> compare_command();
std::unique_ptr<Command> conform_command();
std::unique_ptr<Command> trace_command();
std::unique_ptr<Command> verdict_command();
std::unique_ptr<Command> script_verdict_command();
std::unique_ptr<Command> init_command();
std::unique_ptr<Command> schema_command();

}  // namespace shardcheck
