#include "checker/diagnosis/fixes.hpp"

#include <algorithm>

#include "checker/stopwatch.hpp"

namespace shardcheck {
namespace {

struct Candidate {
  std::function<void(Spec&)> change;
  std::string fix;
};

std::vector<Candidate> setting_changes(const Spec& spec) {
  std::vector<Candidate> candidates;
  if (spec.runtime.sync_batch_norm == false) {
    candidates.push_back({[](Spec& changed) { changed.runtime.sync_batch_norm = true; },
                          "Each rank normalises with the statistics of its own rows. Synchronise "
                          "batch norm: `runtime.sync_batch_norm: true` passes."});
  }
  if (!spec.train || spec.train->microbatches == 1) return candidates;
  const bool averages = spec.train->averages_microbatches;
  candidates.push_back(
      {[averages](Spec& changed) { changed.train.value().averages_microbatches = !averages; },
       averages ? "The loss is a share of the whole batch's already, so add the microbatches up, "
                  "and do not divide again: `accumulate: sum` passes."
                : "Each microbatch's loss is a mean, so divide by their number: `accumulate: mean` "
                  "passes."});
  candidates.push_back(
      {[](Spec& changed) { changed.train.value().microbatches = 1; },
       "With one microbatch it passes, so something is counted or averaged within a microbatch. "
       "Count over the whole batch in "
       "`train.before`, divide each microbatch's sum by that, and use `accumulate: sum`."});
  return candidates;
}

std::vector<Candidate> call_changes(WrittenCalls calls, const Finding& cause) {
  // A call on the finding's own line, or just above its claims, is the likeliest.
  std::ranges::stable_sort(calls, {}, [&](const WrittenCall& call) {
    const bool is_near = cause.location && call.location.file == cause.location.file;
    return is_near ? std::max(call.location.offset, cause.location.offset) -
                         std::min(call.location.offset, cause.location.offset)
                   : SIZE_MAX;
  });
  std::vector<Candidate> candidates;
  for (const char* parameter : {"backward", "op", "axis"}) {
    for (const WrittenCall& call : calls) {
      for (const CallEdit& edit : call.alternatives) {
        if (edit.parameter != parameter) continue;
        candidates.push_back({[edit](Spec& changed) { changed.edit = edit; },
                              text("In `{}` ({}), write {}. With that change the check passes.",
                                   call.step, call.location, edit.rewritten())});
      }
    }
  }
  return candidates;
}

}  // namespace

void try_fixes(const Spec& spec, const WrittenCalls& calls, double seconds,
               const std::function<bool(const Spec&)>& passes, Finding& cause) {
  std::vector<Candidate> candidates = call_changes(calls, cause);
  std::vector<Candidate> settings = setting_changes(spec);
  // One microbatch hides every fault of accumulation, so it is only the last resort.
  candidates.insert(candidates.end(), settings.begin(), settings.end());
  const Stopwatch stopwatch;
  for (const Candidate& candidate : candidates) {
    if (stopwatch.seconds() > seconds) return;
    Spec changed = spec;
    candidate.change(changed);
    if (!passes(changed)) continue;
    cause.fix = candidate.fix;
    return;
  }
}

}  // namespace shardcheck
