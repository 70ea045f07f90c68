#pragma once

#include <optional>

#include "checker/plan/snapshot.hpp"
#include "cli/options.hpp"
#include "cli/terminal.hpp"

namespace shardcheck {

/// Takes a command's results, and gives them out in each form that the options ask for.
class Reporter {
 public:
  explicit Reporter(const Options& options) : options_(options) {}

  /// Once the options are read. It refuses those that cannot be met, before any work is done.
  void begin();

  void add(Result result);

  /// A line for people that belongs to no result.
  void say(const std::string& line) {
    if (!options_.is_quiet) terminal_.print(for_people(), line);
  }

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

  std::vector<File> files() const;
  std::FILE* for_people() const;
  void claim_files();
  void write(const File& file);

  const Options& options_;
  Terminal terminal_;
  std::optional<Snapshot> snapshot_;
  std::vector<Result> results_;
  bool has_claimed_ = false;
  std::vector<File> writable_;  // The reports whose paths may be written.
};

}  // namespace shardcheck
