#pragma once

#include <optional>
#include <set>

#include "checker/plan/snapshot.hpp"
#include "cli/terminal.hpp"

namespace shardcheck {

/// What the flags that all checks share ask for.
struct ReportOptions {
  std::string json_path;
  std::string junit_path;
  std::string html_path;
  std::string timeline_path;
  std::string snapshot_path;
  bool updates_snapshot = false;
  bool annotates = false;
  bool is_quiet = false;
  int threads = 0;  ///< 0 for one on each core.
};

/// Takes a command's results, and gives them out in each form that the options ask for.
class Reporter {
 public:
  explicit Reporter(const ReportOptions& options) : options_(options) {}

  const ReportOptions& options() const { return options_; }

  /// Before any work is done: refuses outputs that would replace one of `inputs`, each other, or a
  /// file that is not ours. `save_path` is where the command will save tensors, if anywhere.
  void begin(const std::vector<std::string>& inputs, const std::string& save_path = {});
  /// Makes each result's plan follow its verdict. The cases of the `swept` specs get a table at the
  /// end instead, or as well if `in_full`.
  void show_plans(bool in_full, std::set<std::string> swept) {
    plans_ = {.in_full = in_full, .swept = std::move(swept)};
  }
  /// For a search: shows the first result's summary and a table of all, and then `commands`.
  void show_ranking(std::string commands) { plans_ = {.ranking = std::move(commands)}; }

  void add(Result result);

  /// A line for people that belongs to no result.
  void say(const std::string& line) {
    if (!options_.is_quiet) terminal_.print(for_people(), line);
  }

  /// The same, but even if only what does not pass is printed.
  void summarise(const std::string& lines) { terminal_.print(for_people(), lines); }

  /// For what stopped the whole command.
  void add_failure(Result failure);

  void set_progress(double fraction, std::string label) {
    terminal_.set_progress(fraction, std::move(label));
  }

  /// Writes the reports, and gives the exit status.
  int finish();

 private:
  struct File {
    const std::string& path;
    const OutputFormat& format;
    std::string (*contents)(const std::vector<Result>&);
  };

  struct ShownPlans {
    bool in_full = false;
    std::set<std::string> swept = {};
    std::optional<std::string> ranking = {};
  };

  bool shows_plans() const { return plans_ && !options_.is_quiet && !snapshot_; }
  void print(const Result& result);
  std::vector<File> files() const;
  std::FILE* for_people() const;
  void claim_outputs(const std::string& save_path);
  void write(const File& file);

  const ReportOptions& options_;
  Terminal terminal_;
  std::optional<Snapshot> snapshot_;
  std::vector<Result> results_;
  std::optional<ShownPlans> plans_;
  bool has_claimed_ = false;
  std::vector<File> writable_;  // The reports whose paths may be written.
};

}  // namespace shardcheck
