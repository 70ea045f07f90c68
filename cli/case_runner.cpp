#include "cli/case_runner.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "checker/commands/shrink.hpp"
#include "core/base/parallel.hpp"
#include "core/base/platform/host_memory.hpp"

namespace shardcheck {
namespace {

// Checks cases in any order, and reports them in theirs.
class CaseRunner {
 public:
  CaseRunner(std::vector<SpecCase> cases, bool shrinks, Reporter& reporter)
      : shrinks_(shrinks),
        reporter_(reporter),
        cases_(std::move(cases)),
        fractions_(cases_.size()) {}

  // Each has its share of the memory. One that needs more is left for `run_the_rest`.
  void run_side_by_side(CheckOptions check) {
    if (cases_.size() == 1 || thread_count() == 1) return;
    check.max_memory = check.max_memory.value_or(double(available_host_memory())) /
                       double(std::min(cases_.size(), size_t(thread_count())));
    parallel_jobs(int64_t(cases_.size()), [&](int64_t number) {
      if (!cases_[number].document) return;
      if (Result result = result_of(number, check); result.verdict.status != Status::inconclusive)
        finish(number, std::move(result));
    });
  }

  void run_the_rest(const CheckOptions& check) {
    for (report_finished(); reported_ < cases_.size();)
      finish(reported_, result_of(reported_, check));
  }

 private:
  Result result_of(size_t number, CheckOptions check) {
    const SpecCase& one = cases_[number];
    check.on_progress = [&](double fraction) { note_progress(number, fraction); };
    note_progress(number, 0);
    Result result = check_document(*one.document, one.path, one.settings, check);
    if (shrinks_) shrink(*one.document, one.settings, check, result);
    note_progress(number, 1);
    return result;
  }

  void note_progress(size_t number, double fraction) {
    const std::lock_guard lock(mutex_);
    done_ += fraction - std::exchange(fractions_[number], fraction);
    reporter_.set_progress(done_ / double(cases_.size()), cases_[std::min(reported_, number)].path);
  }

  void finish(size_t number, Result result) {
    const std::lock_guard lock(mutex_);
    cases_[number].result = std::move(result);
    report_finished();
  }

  void report_finished() {
    for (; reported_ < cases_.size() && cases_[reported_].result; ++reported_)
      reporter_.add(*std::exchange(cases_[reported_].result, std::nullopt));
  }

  bool shrinks_;
  Reporter& reporter_;
  std::vector<SpecCase> cases_;
  std::mutex mutex_;
  std::vector<double> fractions_;
  double done_ = 0;
  size_t reported_ = 0;
};

}  // namespace

void check_cases(std::vector<SpecCase> cases, const CheckOptions& check, bool shrinks,
                 Reporter& reporter) {
  CaseRunner runner(std::move(cases), shrinks, reporter);
  if (!check.backend) runner.run_side_by_side(check);
  runner.run_the_rest(check);
}

}  // namespace shardcheck
