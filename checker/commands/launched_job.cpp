#include "checker/commands/launched_job.hpp"

#include <filesystem>
#include <functional>

#include "checker/commands/check.hpp"
#include "checker/commands/sides.hpp"
#include "checker/commands/trace_paths.hpp"
#include "checker/scripts/causes.hpp"
#include "checker/scripts/habits.hpp"
#include "core/base/stopwatch.hpp"
#include "core/comm/record/record_events.hpp"
#include "core/comm/wait_graph.hpp"

namespace shardcheck {
namespace {

using How = RankEnd::How;

bool has_crashed(const RankEnd& end) {
  return end.how == How::raised || end.how == How::died || end.how == How::unsupported;
}

// All ranks are stopped when none makes progress, but most of them only wait. These are the ones
// that others wait for, or else that wait for nobody, or else all.
std::vector<int> ranks_that_stalled(Record record) {
  std::vector<int> stalled;
  for (auto& [rank, own] : record.ranks) {
    if (own.end.how == How::timed_out) stalled.push_back(rank);
    own.end.how = How::finished;  // The question is who waits if no more calls come.
  }
  const Trace trace = play_record(record, gloo_rules).trace;
  const WaitGraph graph = find_waits(trace);
  const auto narrow_to = [&](const auto& is_kept) {
    if (std::ranges::any_of(stalled, is_kept)) std::erase_if(stalled, std::not_fn(is_kept));
  };
  narrow_to([&](int rank) { return !graph.is_waiting(rank); });
  narrow_to([&](int rank) {
    return std::ranges::any_of(graph.blocked_calls, [&](const BlockedCall& blocked) {
      return contains(blocked.awaited, rank);
    });
  });
  return stalled;
}

// The rank to blame for a job that did not finish. One that only lost a peer, or was stopped for
// making no progress, comes after one that failed by itself.
std::optional<int> first_to_stop(const Record& record) {
  std::optional<std::pair<int, int>> first;
  for (const auto& [rank, own] : record.ranks) {
    if (own.end.finished() || own.end.how == How::unknown) continue;
    const std::pair place(!has_crashed(own.end) ? 2 : own.end.lost_peer ? 1 : 0, rank);
    if (!first || place < *first) first = place;
  }
  return first ? std::optional(first->second) : std::nullopt;
}

Verdict verdict_on_stop(const Record& record, int rank, std::string_view where) {
  const RankEnd& end = record.ranks.at(rank).end;
  Verdict verdict{.status = Status::inconclusive, .stopped_rank = rank};
  if (end.how == How::unsupported) {
    verdict.error = InputError(text("on rank {}, {}", rank, end.message));
  } else if (end.how == How::timed_out) {
    const std::vector<int> stalled = ranks_that_stalled(record);
    verdict.stopped_rank = stalled[0];
    verdict.error = InputError(
        text("{}, {} {}, and no other rank is seen to hold {} up; if the code is only "
             "slow, raise `timeout`",
             where, rank_ranges(stalled), end.message, stalled.size() == 1 ? "it" : "them"));
  } else {
    verdict.status = Status::error;
    verdict.error = InputError(text("{}, rank {} {}{}", where, rank,
                                    end.how == How::raised ? "failed:\n" : "died ", end.message));
  }
  return verdict;
}

Result result_of_stop(const Side& side, int rank, std::string_view where) {
  return {.spec = side.name,
          .mesh = side.record.mesh,
          .verdict = verdict_on_stop(side.record, rank, where)};
}

Result trace_under_label(const LaunchedJob& job, const std::string& spec,
                         const Settings& settings) {
  Result result = trace_paths({job.record}, spec, settings);
  result.spec = job.label;
  return result;
}

Result judge_capture(const LaunchedJob& job, const CompareOptions& options) {
  Side captured{job.label, read_record(job.record)};
  if (const std::optional<int> rank = first_to_stop(captured.record))
    return result_of_stop(captured, *rank, "under capture, where values are not real");
  std::error_code ignored;
  if (!std::filesystem::is_directory(job.against, ignored))
    return trace_under_label(job, job.against, options.settings);
  Result result = trace_under_label(job, {}, {});
  if (result.verdict.status == Status::fail) return result;
  return compare_sides({job.against, read_record(job.against)}, std::move(captured), options);
}

// A mismatch or a race may crash a rank, but a rank that crashes by itself is no hang.
bool explains_the_job(const Verdict& on_calls, const Record& record) {
  return on_calls.status == Status::fail &&
         (on_calls.findings[0].kind != FindingKind::hang ||
          std::ranges::none_of(record.ranks, [](const auto& rank) {
            return has_crashed(rank.second.end) && !rank.second.end.lost_peer;
          }));
}

// A pass needs both: calls that match, and some values that were compared.
void require_whole_check(const Verdict& on_calls, bool has_calls, Result& result) {
  Verdict& verdict = result.verdict;
  if (on_calls.status == Status::pass || !has_calls) {
    if (has_calls) verdict.notes.insert(verdict.notes.end() - 1, "the ranks agree in their calls");
  } else if (const std::string why = text("the calls are not checked: {}", on_calls.error->what());
             verdict.status == Status::pass) {
    verdict.status = Status::inconclusive;
    verdict.error = InputError(why);
  } else {
    verdict.notes.insert(verdict.notes.end() - 1, why);
  }
  if (verdict.status == Status::pass && result.values.margins.empty()) {
    verdict.status = Status::inconclusive;
    verdict.error = InputError("no tensor was recorded: call a module, or `shardcheck.observe`");
  }
}

// The checks of a script that need no reference. A function is often given one batch on all ranks,
// so that it matches its reference, and so that is only a warning here.
void add_checks_of_a_script(const LaunchedJob& job, Result& result) {
  const scripts::ScriptRun run = scripts::read_script_run(job.habits, result.mesh);
  Verdict& verdict = result.verdict;
  if (const auto doubts = run.clues_of("doubt"); !doubts.empty()) {
    verdict.notes.insert(verdict.notes.end() - 1,
                         "left out: data and optimizer state, as " + doubts[0]->word);
    return;
  }
  if (run.steps == 0) return;
  verdict.warnings = scripts::find_usual_choices(run);
  for (auto found : {scripts::find_same_data(run, {}),
                     verdict.findings.empty() ? std::nullopt : scripts::find_different_data(run)}) {
    if (found) verdict.warnings.push_back(std::move(*found));
  }
  if (const std::optional<scripts::Drift> drift = scripts::first_drift_of_optimizer(run);
      drift && verdict.findings.empty()) {
    Finding finding = scripts::explain_drift(*drift, {run, run}, false);
    (job.skips_tensors ? verdict.warnings : verdict.findings).push_back(std::move(finding));
    if (job.skips_tensors) return;
    verdict.status = Status::fail;
    verdict.error.reset();
  }
}

Result judge_against_reference(const LaunchedJob& job, CompareOptions options) {
  Side reference{"the reference", read_record(job.reference)};
  if (const std::optional<int> rank = first_to_stop(reference.record))
    return result_of_stop(reference, *rank, "in the reference");
  Result calls = trace_under_label(job, {}, {});
  Side mesh{job.label, read_record(job.record)};
  if (explains_the_job(calls.verdict, mesh.record)) return calls;
  if (const std::optional<int> rank = first_to_stop(mesh.record))
    return result_of_stop(mesh, *rank, "on the mesh");
  options.compares_calls = mesh.record.mesh.rank_count() == 1;
  options.hint_for_gaps = "Name those in `rename`, `place` or `skip`.";
  const bool has_calls = mesh.record.has_calls_between_ranks();
  Result result = compare_sides(std::move(reference), std::move(mesh), options);
  require_whole_check(calls.verdict, has_calls, result);
  if (!job.habits.empty()) add_checks_of_a_script(job, result);
  return result;
}

}  // namespace

Result judge_run(const std::string& record, std::string_view where) {
  Result calls = trace_paths({record}, {}, {});
  const Side side{record, read_record(record)};
  const std::optional<int> rank = first_to_stop(side.record);
  return rank && !explains_the_job(calls.verdict, side.record) ? result_of_stop(side, *rank, where)
                                                               : calls;
}

Result judge_launched_job(const LaunchedJob& job, const CompareOptions& options) {
  const Stopwatch stopwatch;
  Result result{job.label};
  try {
    result =
        job.reference.empty() ? judge_capture(job, options) : judge_against_reference(job, options);
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  result.seconds.total = stopwatch.seconds();
  return result;
}

}  // namespace shardcheck
