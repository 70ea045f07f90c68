#include "cli/reporter.hpp"

#include <algorithm>

#include "checker/check.hpp"
#include "checker/report/report.hpp"
#include "core/files.hpp"

namespace shardcheck {

std::vector<Reporter::File> Reporter::files() const {
  std::vector<File> asked;
  for (const File& file : {File{options_.json_path, json_report},
                           {options_.junit_path, junit_report},
                           {options_.html_path, html_report}}) {
    if (!file.path.empty()) asked.push_back(file);
  }
  return asked;
}

// With a report on standard output, the words for people go to standard error.
std::FILE* Reporter::for_people() const {
  return std::ranges::any_of(files(), [](const File& file) { return file.path == "-"; }) ? stderr
                                                                                         : stdout;
}

void Reporter::begin() {
  std::vector<std::string> taken{options_.snapshot_path};
  for (const File& file : files()) {
    has_clash_ = std::ranges::count(taken, file.path) > 0;
    if (has_clash_)
      throw InputError(text("two reports cannot both go to {}",
                            file.path == "-" ? "standard output" : file.path));
    taken.push_back(file.path);
  }
  if (!options_.snapshot_path.empty()) snapshot_.emplace(options_.snapshot_path);
  if (!options_.is_quiet) terminal_.begin_progress();
}

void Reporter::add(Result result) {
  if (snapshot_ && options_.updates_snapshot && result.status == Status::pass)
    snapshot_->update(result);
  if (snapshot_ && (!options_.updates_snapshot || result.status == Status::pass))
    snapshot_->check(result);
  if (!options_.is_quiet || result.status != Status::pass)
    terminal_.print(result.status == Status::error ? stderr : for_people(), verdict_text(result));
  if (options_.command == "plan" && !result.error && !options_.is_quiet && !snapshot_)
    terminal_.print(for_people(), plan_text(result, options_.in_full));
  if (options_.annotates) terminal_.print(for_people(), github_annotations(result));
  results_.push_back(files().empty() ? Result{{}, {}, {}, result.status} : std::move(result));
}

void Reporter::add_failure(Result failure) {
  terminal_.print(stderr, failure.error.value().report() + "\n");
  if (options_.annotates) terminal_.print(for_people(), github_annotations(failure));
  results_.push_back(std::move(failure));
}

void Reporter::write(const File& file) {
  const std::string bytes = file.contents(results_);
  file.path == "-" ? write_standard_output(bytes) : write_file(file.path, bytes);
}

int Reporter::finish() {
  terminal_.end_progress();
  if (results_.size() > 1) terminal_.print(for_people(), summary_text(results_));
  // One file that cannot be written does not cost the others.
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const std::exception&) {
      add_failure(result_of_exception({}));
    }
  };
  if (snapshot_ && options_.updates_snapshot) attempt([&] { snapshot_->save(); });
  for (const File& file : files()) {
    if (!has_clash_) attempt([&] { write(file); });
  }
  attempt([] {
    if (std::ferror(stdout) != 0) throw InputError("cannot write to standard output");
  });
  return int(overall_status(results_));
}

}  // namespace shardcheck
