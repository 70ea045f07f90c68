#pragma once

#include <optional>
#include <string>
#include <vector>

namespace shardcheck {

/// The command line, as it was typed.
struct Options {
  std::string command;
  std::vector<std::string> paths;
  std::vector<std::string> settings;
  std::string backend = "sim";
  std::vector<std::string> only;
  std::string json_path;
  std::string junit_path;
  std::string html_path;
  std::string snapshot_path;
  std::string built_in = "mlp";
  std::string output_path;
  std::string spec_path;
  std::string save_path;
  std::string save_from = "reference";
  std::string record_path;
  std::string max_memory;
  std::optional<double> atol;
  std::optional<double> rtol;
  bool common_only = false;
  int threads = 0;
  double timeout = 120;
  bool shares_gpus = false;
  std::string rendezvous;
  int ranks = 0;
  std::string bytes = "4MiB";
  bool in_full = false;
  bool updates_snapshot = false;
  bool annotates = false;
  bool is_quiet = false;
  bool shrinks = false;
};

/// Gives an exit status if there is no more to do: help or the version was printed. Bad usage is an
/// InputError, with `options` filled in as far as it could be.
std::optional<int> parse_options(int argc, const char* const* argv, Options& options);

/// The bytes that the value of `option` says; nothing if it is empty.
std::optional<double> parse_size(std::string_view option, const std::string& written);

}  // namespace shardcheck
