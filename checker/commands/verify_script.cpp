#include "checker/commands/verify_script.hpp"

#include <algorithm>

#include "checker/commands/check.hpp"
#include "checker/commands/launched_job.hpp"
#include "checker/scripts/against_kept.hpp"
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
  ScriptCheck(const ScriptOptions& options, scripts::Runner run, Result& result)
      : options_(options), run_(std::move(run)), result_(result), verdict_(result.verdict) {}

  void judge(std::vector<ScriptRun>& proven_references) {
    const std::string folder = run_({.kind = "written"});
    const Record record = read_record(folder);
    result_.mesh = record.mesh;
    const ScriptRun written = scripts::read_script_run(folder, record.mesh);
    const std::string calls = calls_by_kind(record);
    Verdict on_calls = judge_run(folder, "as written").verdict;
    const bool has_finished = record.ranks_cut_short().empty();
    scripts::ValueTrial trial(written, finishing_run(), proven_references);
    if (is_refusal(written, on_calls)) {
      verdict_ = {.status = Status::inconclusive,
                  .error = InputError(gist_of(on_calls)),
                  .is_refused = true};
      return;
    }
    if (on_calls.status == Status::error || (!has_finished && on_calls.findings.empty())) {
      verdict_ = std::move(on_calls);
    } else {
      set_known_races_apart(on_calls.findings, written);
      add(on_calls.findings);
      if (!has_finished) doubt("the ranks did not get to the script's end");
      if (written.steps == 0) doubt("no optimizer takes a step, so there is no gradient to check");
      if (calls.empty() && !(options_.has_kept && written.world() == 1))
        doubt("no rank makes a call with another, so the ranks share nothing");
      if (on_calls.status == Status::inconclusive && !calls.empty())
        doubt(on_calls.error.value().what());
      const auto unknown = written.clues_of("doubt");
      if (!unknown.empty()) doubts_.insert(doubts_.begin(), unknown[0]->word);
      if (verdict_.findings.empty() && has_finished && written.steps > 0 && unknown.empty())
        judge_values(trial);
      conclude();
    }
    describe(written, trial, calls);
  }

 private:
  // In a sweep, a script that raises on purpose before it trains has turned its options down.
  bool is_refusal(const ScriptRun& written, const Verdict& on_calls) const {
    return options_.combinations.size() > 1 && on_calls.status == Status::error &&
           written.losses.empty() &&
           std::ranges::any_of(written.clues_of("refuses"), [&](const scripts::Clue* clue) {
             return clue->rank == on_calls.stopped_rank;
           });
  }

  scripts::Run finishing_run() {
    return [this](const scripts::RunRequest& request) -> scripts::RunOutcome {
      const Stopwatch stopwatch;
      const bool is_reference = request.kind == "reference";
      const std::string folder = run_(request);
      (is_reference ? result_.seconds.reference : result_.seconds.mesh) += stopwatch.seconds();
      if (const Record record = read_record(folder); record.ranks_cut_short().empty())
        return {scripts::read_script_run(folder, record.mesh)};
      return {std::nullopt, gist_of(judge_run(folder, is_reference ? "alone" : "widened").verdict)};
    };
  }

  void judge_against_kept(const ScriptRun* today, scripts::ValueVerdict& values) {
    const scripts::RunOutcome kept = finishing_run()({.kind = "kept"});
    if (!today) {
      values.doubts.emplace_back("with no reference, the kept run cannot be replayed");
    } else if (!kept.run || kept.run->steps == 0) {
      values.doubts.emplace_back("the kept run did not train to its end");
    } else {
      scripts::hold_against_kept(*kept.run, *today, finishing_run(), values);
    }
  }

  void judge_values(scripts::ValueTrial& trial) {
    scripts::ValueVerdict values = trial.judge();
    add(values.findings);
    if (options_.has_kept && verdict_.findings.empty()) {
      judge_against_kept(trial.replayed(), values);
      add(values.findings);
    }
    for (Finding& warning : values.warnings) warn(std::move(warning));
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

  void warn(Finding warning) {
    const bool fails = options_.is_strict && !is_allowed(warning);
    (fails ? verdict_.findings : verdict_.warnings).push_back(std::move(warning));
  }

  // Every script on such a library has the race, so it must not keep their values from a check.
  void set_known_races_apart(std::vector<Finding>& findings, const ScriptRun& written) {
    const auto known = std::stable_partition(
        findings.begin(), findings.end(),
        [&](const Finding& finding) { return !scripts::is_known_race(finding, written); });
    if (known == findings.end()) return;
    Finding race = std::move(*known);
    findings.erase(known, findings.end());
    race.cause = "library-race";
    race.fix = "The fault is the library's own. docs/libraries.md says how to avoid it.";
    warn(std::move(race));
  }

  void add(std::vector<Finding>& findings) {
    for (Finding& finding : findings)
      (is_allowed(finding) ? verdict_.warnings : verdict_.findings).push_back(std::move(finding));
    findings.clear();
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
  scripts::Runner run_;
  Result& result_;
  Verdict& verdict_;
  std::vector<std::string> doubts_;
};

}  // namespace

std::vector<Result> verify_script(const ScriptOptions& options, const scripts::Runner& run) {
  std::vector<Result> results;
  std::vector<ScriptRun> proven_references;
  for (const auto& settings : options.combinations) {
    const Stopwatch stopwatch;
    Result result{.spec = options.label, .settings = settings, .backend = "virtual GPUs"};
    const auto run_this = [&](scripts::RunRequest request) {
      request.combination = int(results.size());
      return run(request);
    };
    try {
      std::ranges::for_each(options.allowed, scripts::require_known_cause);
      ScriptCheck(options, run_this, result).judge(proven_references);
    } catch (const std::exception&) {
      result = result_of_exception(std::move(result));
    }
    result.seconds.total = stopwatch.seconds();
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace shardcheck
