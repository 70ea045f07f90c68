#include "cli/reporter.hpp"

#include <algorithm>

#include "checker/commands/check.hpp"
#include "checker/report/plan_table.hpp"
#include "checker/report/report.hpp"
#include "checker/values/saver.hpp"
#include "core/base/files.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck {

std::vector<Reporter::File> Reporter::files() const {
  std::vector<File> asked;
  for (const File& file : {File{options_.json_path, json_report_format, json_report},
                           {options_.junit_path, junit_report_format, junit_report},
                           {options_.html_path, html_report_format, html_report},
                           {options_.timeline_path, timeline_report_format, timeline_report}}) {
    if (!file.path.empty()) asked.push_back(file);
  }
  return asked;
}

// With a report on standard output, the words for people go to standard error.
std::FILE* Reporter::for_people() const {
  return std::ranges::any_of(files(), [](const File& file) { return file.path == "-"; }) ? stderr
                                                                                         : stdout;
}

// A report whose own path is in order still says what was wrong with another's.
void Reporter::claim_outputs(const std::string& save_path) {
  has_claimed_ = true;
  std::optional<InputError> refusal;
  const auto claimed = [&](const std::string& path, const OutputFormat& format) {
    try {
      if (!path.empty() && path != "-") claim_output(path, format);
      return true;
    } catch (const InputError& error) {
      if (!refusal) refusal = error;
      return false;
    }
  };
  if (options_.updates_snapshot) {
    claimed(options_.snapshot_path, snapshot_format);
  } else if (!options_.snapshot_path.empty()) {
    claim_input(options_.snapshot_path);
  }
  claimed(save_path, saved_tensors_format);
  if (std::ranges::count(files(), "-", [](const File& file) { return file.path; }) > 1)
    throw InputError("two reports cannot both go to standard output");
  for (const File& file : files()) {
    if (claimed(file.path, file.format)) writable_.push_back(file);
  }
  if (refusal) throw InputError(*refusal);
}

void Reporter::begin(const std::vector<std::string>& inputs, const std::string& save_path) {
  set_thread_count(options_.threads);
  for (const std::string& path : inputs) {
    if (!path.empty()) claim_input(path);
  }
  claim_outputs(save_path);
  if (!options_.snapshot_path.empty()) snapshot_.emplace(options_.snapshot_path);
  if (!options_.is_quiet) terminal_.begin_progress();
}

void Reporter::add(Result result) {
  if (snapshot_ && options_.updates_snapshot && result.verdict.status == Status::pass)
    snapshot_->update(result);
  if (snapshot_ && (!options_.updates_snapshot || result.verdict.status == Status::pass))
    snapshot_->check(result);
  print(result);
  if (options_.annotates) terminal_.print_commands(for_people(), github_annotations(result));
  results_.push_back(files().empty() ? reduced_to_row(result) : std::move(result));
}

void Reporter::print(const Result& result) {
  const bool is_runner_up = plans_ && plans_->ranking && !results_.empty();
  if (status_of(result) != Status::pass || !(options_.is_quiet || is_runner_up))
    terminal_.print(status_of(result) == Status::error ? stderr : for_people(),
                    verdict_text(result));
  if (!shows_plans() || result.verdict.error || is_runner_up) return;
  if (plans_->ranking) {
    terminal_.print(for_people(), overview_text(result));
  } else if (plans_->in_full || !plans_->swept.contains(result.spec)) {
    terminal_.print(for_people(), plan_text(result, plans_->in_full));
  }
}

void Reporter::add_failure(Result failure) {
  terminal_.print(stderr, failure.verdict.error.value().report() + "\n");
  if (options_.annotates) terminal_.print_commands(for_people(), github_annotations(failure));
  results_.push_back(std::move(failure));
}

void Reporter::write(const File& file) {
  const std::string bytes = file.contents(results_);
  file.path == "-" ? write_standard_output(bytes) : write_file(file.path, bytes);
}

int Reporter::finish() {
  terminal_.end_progress();
  if (shows_plans())
    terminal_.print(for_people(), plan_tables_text(results_) + plans_->ranking.value_or(""));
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
  // Bad usage is reported too, and then nothing has been claimed yet.
  if (!has_claimed_) attempt([&] { claim_outputs({}); });
  for (const File& file : writable_) attempt([&] { write(file); });
  attempt([] {
    if (std::ferror(stdout) != 0) throw InputError("cannot write to standard output");
  });
  return int(overall_status(results_));
}

}  // namespace shardcheck
