#pragma once

#include <CLI/CLI.hpp>

#include "cli/real_ranks.hpp"
#include "cli/reporter.hpp"
#include "cli/spec_cases.hpp"
#include "compiler/syntax/settings.hpp"

// The flags that several commands share.
namespace shardcheck {

/// A subcommand that makes reports, with the flags that ask for them.
CLI::App& add_checking_command(CLI::App& app, const char* name, const char* job,
                               ReportOptions& reports);
void add_spec_flags(CLI::App& command, SpecArguments& given, ReportOptions& reports);
void add_snapshot_flags(CLI::App& command, ReportOptions& reports);
void add_timeline_flag(CLI::App& command, ReportOptions& reports);
CLI::Option* add_set_flag(CLI::App& command, std::vector<std::string>& assignments);
void add_tolerance_flags(CLI::App& command, std::optional<double>& atol,
                         std::optional<double>& rtol);
void add_rank_flags(CLI::App& command, RankOptions& options);
void add_examples(CLI::App& command, const std::vector<std::string>& arguments);

/// What `--set` gives.
Settings parse_settings(const std::vector<std::string>& assignments);

/// The bytes that the value of `flag` says; nothing if it is empty.
std::optional<double> parse_size(std::string_view flag, const std::string& written);

}  // namespace shardcheck
