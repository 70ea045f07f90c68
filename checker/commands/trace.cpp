#include "checker/commands/trace.hpp"

#include <algorithm>
#include <iterator>

#include "checker/calls/against_plan.hpp"
#include "checker/calls/hang.hpp"
#include "checker/calls/mismatches.hpp"
#include "checker/calls/races.hpp"
#include "checker/calls/record_wording.hpp"
#include "checker/plan/record_classes.hpp"
#include "checker/postmortem/first_failure.hpp"
#include "core/comm/record/record_events.hpp"

namespace shardcheck::traces {
namespace {

constexpr const char* how_to_collect_dumps =
    "Next time, collect every rank's dump: set TORCH_FR_BUFFER_SIZE=2000 (in older releases, "
    "TORCH_NCCL_TRACE_BUFFER_SIZE=2000) and TORCH_NCCL_DUMP_ON_TIMEOUT=1. Or collect every rank's "
    "log from its start: set NCCL_DEBUG=INFO, NCCL_DEBUG_SUBSYS=INIT,COLL and "
    "NCCL_DEBUG_FILE=nccl.%h.%p.log.";

constexpr const char* what_goes_with_dumps =
    "Trace the job's output together with the dumps: a rank's error, or its launcher's, shows how "
    "it ended. If it is still running, dump again once it has stopped moving.";

// After a mismatch, the ranks' waits only follow from it.
std::vector<Finding> find_faults(Trace& trace, const Wording& wording, int64_t& compared) {
  Matching matching = find_mismatches(wording);
  compared += matching.compared;
  if (!matching.findings.empty()) return std::move(matching.findings);
  HangVerdict hang = find_hang(wording);
  if (!hang.doubt.empty()) trace.doubts.push_back(std::move(hang.doubt));
  return hang.finding ? std::vector{std::move(*hang.finding)} : std::vector<Finding>{};
}

// The sources tell of one job, so the most exact one with a finding speaks, unless a later one
// shows a hang to be a mismatch, or shows its culprit.
bool tells_more(const std::vector<Finding>& later, const std::vector<Finding>& known) {
  if (later.empty() || known.empty()) return !later.empty();
  return known[0].kind == FindingKind::hang &&
         (later[0].kind == FindingKind::mismatch ||
          (known[0].ranks.empty() && !later[0].ranks.empty()));
}

void add_few(std::vector<std::string>& all, const std::vector<std::string>& more) {
  constexpr size_t most = 8;
  for (const std::string& one : more) {
    if (all.size() < most && std::ranges::find(all, one) == all.end()) all.push_back(one);
  }
}

}  // namespace

void diagnose_job(Sources sources, const MeshProgram* plan, Result& result) {
  // From the most to the least exact.
  std::vector<Trace> traces;
  const std::optional<Record>& record = sources.record;
  PlayedRecord played = record ? play_record(*record) : PlayedRecord{};
  if (record) traces.push_back(std::move(played.trace));
  if (record) result.plan.recorded_classes = classes_of_record(*record);
  const size_t dump_count = sources.dumps.size();
  if (dump_count > 0)
    traces.push_back(trace_of_dumps(std::move(sources.dumps), sources.least_ranks));
  const bool has_every_dump = dump_count > 0 && size_t(traces[0].rank_count) == dump_count;
  std::map<int, Header> owners;
  if (!sources.log.handles.empty()) traces.push_back(trace_of_nccl_lines(sources.log, owners));
  const size_t traces_with_every_call = traces.size();
  if (!sources.log.account.desync_reports.empty())
    traces.push_back(trace_of_desync_reports(sources.log));
  if (!sources.log.watchdog.empty()) traces.push_back(trace_of_watchdog_lines(sources.log));

  int64_t compared = 0;
  CallSource call_source;
  for (Trace& trace : traces) {
    std::vector<Finding> own =
        record && trace.source == TraceSource::record
            ? find_faults(trace, RecordWording(trace, *record, played.origins), compared)
            : find_faults(trace, Wording(trace), compared);
    // A plan has only the calls themselves.
    std::erase_if(trace.groups,
                  [](const TracedGroup& group) { return group.role != GroupRole::calls; });
    if (!tells_more(own, result.verdict.findings)) continue;
    result.verdict.findings = std::move(own);
    call_source = {trace.source};
    if (size_t(&trace - traces.data()) + 1 == traces_with_every_call) call_source.owners = owners;
  }
  std::vector<std::string> own_doubts;
  if (!record) put_first_failure_first(sources.log, call_source, result.verdict, own_doubts);
  const bool has_fault_in_calls = !result.verdict.findings.empty();
  if (record) std::ranges::move(find_races(*record), std::back_inserter(result.verdict.findings));
  std::vector<std::string> doubts;
  add_few(doubts, sources.doubts);
  add_few(doubts, own_doubts);
  add_few(doubts, sources.log.doubts);
  if (plan && traces_with_every_call > 0) {
    const PlanAllowances allowances{
        .may_stop_short = has_fault_in_calls,
        .may_count_bytes = traces[0].source == TraceSource::log && may_count_bytes(sources.log)};
    if (traces[0].source == TraceSource::log && sources.log.has_forgotten_calls)
      doubts.emplace_back(
          "the log is so long that only its latest calls are held against the plan");
    // Calls that were not read would seem to be missing.
    add_few(traces[0].doubts, sources.doubts);
    if (auto finding = hold_against_plan(traces[0], *plan, allowances))
      result.verdict.findings.push_back(std::move(*finding));
  } else if (plan) {
    doubts.emplace_back("the trace lists no calls to hold against the plan");
  }

  int rank_count = 0;
  for (const Trace& trace : traces) {
    rank_count = std::max(rank_count, trace.rank_count);
    add_few(doubts, trace.doubts);
    add_few(result.verdict.notes, trace.notes);
  }
  if (!sources.skipped.empty()) {
    result.verdict.notes.push_back(text("skipped {}, such as {}, as neither dump nor log",
                                        counted(int64_t(sources.skipped.size()), "file"),
                                        sources.skipped[0]));
  }
  if (plan) {
    result.mesh = plan->mesh;
  } else if (record) {
    result.mesh = record->mesh;
  } else if (rank_count > 0) {
    result.mesh = Mesh({"ranks"}, {rank_count});
  } else {
    result.knows_ranks = false;
  }
  result.backend = traces.empty() || !traces[0].library ? "trace" : to_string(*traces[0].library);

  if (!result.verdict.findings.empty()) {
    result.verdict.status = Status::fail;
    result.verdict.notes.insert(result.verdict.notes.begin(), doubts.begin(), doubts.end());
    return;
  }
  // A record shows every call, so even one rank's can be held to a plan.
  if (compared == 0 && doubts.empty() && !(record && plan)) {
    doubts.emplace_back(traces.empty() ? "the files hold no dump, call, timeout or error"
                        : record && !record->has_calls_between_ranks()
                            ? "no rank makes a call with another, so there is nothing to check"
                            : "no call is seen on two ranks");
  }
  if (doubts.empty()) {
    result.verdict.notes.insert(result.verdict.notes.begin(),
                                text("the ranks agree in {}", counted(compared, "call")));
    return;
  }
  result.verdict.status = Status::inconclusive;
  result.verdict.error = InputError("no fault shows, but " + join(doubts, "; and "),
                                    record                      ? ""
                                    : !has_every_dump           ? how_to_collect_dumps
                                    : sources.log.files.empty() ? what_goes_with_dumps
                                                                : "");
}

}  // namespace shardcheck::traces
