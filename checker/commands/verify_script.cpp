#include "checker/commands/verify_script.hpp"

#include <algorithm>

#include "checker/commands/check.hpp"
#include "checker/commands/launched_job.hpp"
#include "checker/scripts/cause_names.hpp"
#include "checker/scripts/habits.hpp"
#include "checker/scripts/value_trial.hpp"
#include "core/base/stopwatch.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck {
namespace {

using scripts::ScriptRun;

// "12 all_reduce, 1 broadcast", of the rank that makes the most of each.
std::string calls_by_kind(const Record& record) {
  std::map<std::string, int64_t> most;
  for (const auto& [_, rank] : record.ranks) {
    std::map<std::string, int64_t> own;
    for (const RecordedCall& call : rank.calls) {
      if (call.group->size() > 1) ++own[to_string(call.terms.kind.value())];
    }
    for (const auto& [kind, count] : own) most[kind] = std::max(most[kind], count);
  }
  std::vector<std::string> parts;
  parts.reserve(most.size());
  for (const auto& [kind, count] : most) parts.push_back(text("{} {}", count, kind));
  return join(parts, ", ");
}

// One line of why a run did not end well, without the traceback that may come with it.
std::string gist_of(const Verdict& verdict) {
  if (!verdict.findings.empty()) return verdict.findings[0].headline;
  const std::vector<std::string> lines = split(verdict.error.value().what(), '\n');
  const auto place = std::find_if(lines.rbegin(), lines.rend(), [](const std::string& line) {
    return line.starts_with("  File ");
  });
  const auto error = std::find_if(place.base(), lines.end(),
                                  [](const std::string& line) { return !line.starts_with(' '); });
  if (place == lines.rend() || error == lines.end()) return lines[0];
  return text("{} ({})", *error, trimmed(*place));
}

class ScriptCheck {
 public:
  ScriptCheck(const ScriptOptions& options, const scripts::Runner& run, Result& result)
      : options_(options), run_(run), result_(result), verdict_(result.verdict) {}

  void judge() {
    const std::string folder = run_({.kind = "written"});
    const Record record = read_record(folder);
    result_.mesh = record.mesh;
    const ScriptRun written = scripts::read_script_run(folder, record.mesh.rank_count());
    const std::string calls = calls_by_kind(record);
    Verdict on_calls = judge_run(folder, "as written").verdict;
    const bool has_finished = record.ranks_cut_short().empty();
    scripts::ValueTrial trial(written, [&](const scripts::RunRequest& request) {
      return finished_run(request, written.world);
    });
    if (on_calls.status == Status::error || (!has_finished && on_calls.findings.empty())) {
      verdict_ = std::move(on_calls);
    } else {
      add(on_calls.findings);
      if (!has_finished) doubt("the ranks did not get to the script's end");
      if (written.steps == 0) doubt("no optimizer takes a step, so there is no gradient to check");
      if (calls.empty()) doubt("no rank makes a call with another, so the ranks share nothing");
      if (on_calls.status == Status::inconclusive) doubt(on_calls.error.value().what());
      if (verdict_.findings.empty() && has_finished && written.steps > 0) judge_values(trial);
      conclude();
    }
    describe(written, trial, calls);
  }

 private:
  scripts::RunOutcome finished_run(const scripts::RunRequest& request, int world) {
    const Stopwatch stopwatch;
    const bool is_reference = request.kind == "reference";
    const std::string folder = run_(request);
    (is_reference ? result_.seconds.reference : result_.seconds.mesh) += stopwatch.seconds();
    if (read_record(folder).ranks_cut_short().empty())
      return {scripts::read_script_run(folder, is_reference ? 1 : world)};
    return {std::nullopt, gist_of(judge_run(folder, is_reference ? "alone" : "widened").verdict)};
  }

  void judge_values(scripts::ValueTrial& trial) {
    scripts::ValueVerdict values = trial.judge();
    add(values.findings);
    for (Finding& warning : values.warnings) {
      const bool fails = options_.is_strict && !is_allowed(warning);
      (fails ? verdict_.findings : verdict_.warnings).push_back(std::move(warning));
    }
    for (const std::string& why : values.doubts) doubt(why);
    verdict_.notes = std::move(values.notes);
    result_.values = std::move(values.values);
    for (const auto& [id, type] : values.types) {
      result_.plan.tensors.push_back({.id = id,
                                      .type = type,
                                      .placement = Placement::replicated(type.ndim()),
                                      .has_placement = false});
    }
  }

  bool is_allowed(const Finding& finding) const {
    return std::ranges::count(options_.allowed, cause_of(finding)) > 0;
  }

  void add(std::vector<Finding>& findings) {
    for (Finding& finding : findings)
      (is_allowed(finding) ? verdict_.warnings : verdict_.findings).push_back(std::move(finding));
  }

  void doubt(const std::string& why) { doubts_.push_back(why); }

  void conclude() {
    if (!verdict_.findings.empty()) {
      verdict_.status = Status::fail;
    } else if (!doubts_.empty()) {
      verdict_.status = Status::inconclusive;
      verdict_.error = InputError(doubts_[0]);
    }
  }

  void describe(const ScriptRun& written, const scripts::ValueTrial& trial,
                const std::string& calls) {
    std::vector<std::string> notes;
    if (!written.slots.empty()) notes.push_back("plan: " + plan_of(written, trial.layout()));
    notes.push_back("calls: " + (calls.empty() ? "none" : calls));
    notes.push_back(
        "steps: " + std::to_string(written.steps) +
        (written.is_cut ? ", and then the script was cut short. --steps 0 runs all of it" : ""));
    verdict_.notes.insert(verdict_.notes.begin(), notes.begin(), notes.end());
  }

  const ScriptOptions& options_;
  const scripts::Runner& run_;
  Result& result_;
  Verdict& verdict_;
  std::vector<std::string> doubts_;
};

}  // namespace

Result verify_script(const ScriptOptions& options, const scripts::Runner& run) {
  const Stopwatch stopwatch;
  Result result{.spec = options.label, .backend = "virtual GPUs"};
  try {
    std::ranges::for_each(options.allowed, scripts::require_known_cause);
    ScriptCheck(options, run, result).judge();
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace shardcheck
