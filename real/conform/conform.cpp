#include "real/conform/conform.hpp"

#include <utility>

#include "core/base/error.hpp"
#include "core/base/text.hpp"
#include "real/conform/call_trials.hpp"
#include "real/conform/links.hpp"
#include "real/conform/primitive_trials.hpp"
#include "real/conform/suspects.hpp"

namespace shardcheck::real {
namespace {

bool has_in_place_form(Collective kind) {
  return reduces(kind) || kind == Collective::all_gather || kind == Collective::broadcast;
}

int64_t wrong_elements(const ScriptOutcome& outcome) {
  int64_t wrong = 0;
  for (const Discrepancy& one : outcome.discrepancies) wrong += one.wrong;
  return wrong;
}

// Of each timed trial, as its slowest member saw it.
std::vector<double> seconds_of(const std::vector<CallTrial>& trials, const ScriptOutcome& outcome) {
  std::vector<size_t> next(outcome.seconds.size());
  std::vector<double> slowest(trials.size());
  for (size_t i = 0; i < trials.size(); ++i) {
    for (const int rank : trials[i].groups[0])
      slowest[i] = std::max(slowest[i], outcome.seconds[rank].at(next[rank]++));
  }
  return slowest;
}

class Sweep {
 public:
  Sweep(RealBackend& backend, Simulator& simulator, const ConformOptions& options,
        const std::function<void(const std::string&)>& print)
      : backend_(backend), simulator_(simulator), options_(options), print_(print) {}

  Conformance run() {
    try {
      sweep_all();
    } catch (const Unavailable& error) {
      if (wrong_calls_.empty() && conformance_.findings.empty()) throw;
      conformance_.notes.push_back(text("the rest was not run: {}", error.what()));
    }
    // A wrong kernel also spoils the packing of calls, so its finding stays the first.
    if (!wrong_calls_.empty()) conformance_.findings.push_back(blame_for(wrong_calls_));
    conformance_.notes.push_back(description_.empty() ? backend_.description() : description_);
    if (options_.is_quick)
      conformance_.notes.emplace_back("--quick tries few cases, and only rank 0's kernels");
    if (options_.ranks == 1)
      conformance_.notes.emplace_back("one rank tests no communication, so its times are a copy's");
    if (backend_.has_shared_gpus())
      conformance_.notes.emplace_back("ranks share a GPU, so nothing is timed");
    return std::move(conformance_);
  }

 private:
  void sweep_all() {
    using enum Collective;
    for (const Collective kind : {all_reduce, reduce, reduce_scatter, all_gather, broadcast,
                                  all_to_all, shift, send, barrier}) {
      sweep_small(kind);
      if (kind == send || kind == barrier) continue;
      time_large(kind, DType::float32);
      if (!options_.is_quick) time_large(kind, DType::bfloat16);
    }
    time_pairs();
    description_ = backend_.description();  // The kernels may run on fewer ranks.
    sweep_primitives();
  }

  ScriptOutcome run_calls(const std::vector<CallTrial>& trials, bool in_place, bool is_timed) {
    Script script(options_.ranks);
    for (size_t i = 0; i < trials.size(); ++i) add_trial(script, trials[i], int(i));
    ScriptOutcome outcome =
        script.run(backend_, simulator_, {.in_place = in_place, .is_timed = is_timed});
    for (const Discrepancy& one : outcome.discrepancies) {
      const CallTrial& trial = trials[one.trial];
      wrong_calls_.push_back(
          {to_string(trial) + (in_place ? ", in place" : ""), one.rank, trial.group_of(one.rank)});
    }
    return outcome;
  }

  bool is_timing() const { return !backend_.has_shared_gpus(); }

  void print_row(std::string_view name, const std::string& what, const std::string& columns) {
    if (!std::exchange(has_heading_, true)) {
      print_(text("#{:>74}{:>36}\n", "out-of-place", "in-place"));
      const std::string titles =
          text("{:>10}{:>9}{:>9}{:>8}", "time(us)", "algbw", "busbw", "#wrong");
      print_(text("# {:<15}{:>12}{:>11}{:>10}{}{}\n", "(GB/s)", "size(B)", "count", "type", titles,
                  titles));
    }
    print_(text("  {:<15}{:>33}{}\n", name, what, columns));
  }

  static std::string untimed(int64_t wrong) { return text("{:>36}", wrong); }

  void sweep_small(Collective kind) {
    const std::vector<CallTrial> trials =
        (options_.is_quick ? few_small_trials : small_trials)(kind, options_.ranks);
    if (trials.empty()) return;
    std::string columns = untimed(wrong_elements(run_calls(trials, false, false)));
    if (has_in_place_form(kind)) columns += untimed(wrong_elements(run_calls(trials, true, false)));
    print_row(to_string(kind), counted(int64_t(trials.size()), "small case"), columns);
  }

  void time_large(Collective kind, DType dtype) {
    const std::vector<CallTrial> trial{large_trial(kind, dtype, options_.ranks, options_.bytes)};
    const int64_t count = trial[0].count;
    const int64_t bytes = count * size_of(dtype);
    const double sent = kind_info(kind).bytes_sent(double(bytes), options_.ranks);
    std::string columns;
    for (const bool in_place : {false, true}) {
      if (in_place && !has_in_place_form(kind)) continue;
      // For one rank, the library's collectives are a copy, and in place they are nothing.
      const bool is_timed =
          is_timing() && (options_.ranks > 1 || (has_in_place_form(kind) && !in_place));
      const ScriptOutcome outcome = run_calls(trial, in_place, is_timed);
      const double seconds = is_timed ? seconds_of(trial, outcome)[0] : 0;
      columns += !is_timed ? untimed(wrong_elements(outcome))
                           : text("{:>10.1f}{:>9.2f}{:>9.2f}{:>8}", seconds * 1e6,
                                  double(bytes) / seconds / 1e9, sent / seconds / 1e9,
                                  wrong_elements(outcome));
    }
    print_row(to_string(kind), text("{:>12}{:>11}{:>10}", bytes, count, dtype), columns);
  }

  // None if nothing is timed. Adds the wrong elements to `wrong`.
  std::vector<PairSpeed> speeds_of(const std::vector<CallTrial>& all, int64_t& wrong) {
    std::vector<PairSpeed> speeds;
    // One distance at a time, which bounds the memory.
    for (auto first = all.begin(); first != all.end(); first += options_.ranks) {
      const std::vector<CallTrial> trials(first, first + options_.ranks);
      const ScriptOutcome outcome = run_calls(trials, false, is_timing());
      wrong += wrong_elements(outcome);
      if (!is_timing()) continue;
      const std::vector<double> seconds = seconds_of(trials, outcome);
      for (size_t i = 0; i < trials.size(); ++i) {
        const GroupRanks& ends = trials[i].groups[0];
        speeds.push_back(
            {.from = ends[0],
             .to = ends[1],
             .crosses_machines = backend_.host_of(ends[0]) != backend_.host_of(ends[1]),
             .bytes_a_second = double(trials[i].count * size_of(trials[i].dtype)) / seconds[i]});
      }
    }
    return speeds;
  }

  void measure_links(const std::vector<PairSpeed>& large) {
    constexpr int64_t one_element = 4;
    int64_t wrong = 0;
    const std::vector<PairSpeed> small = speeds_of(pair_trials(options_.ranks, one_element), wrong);
    int on_first_machine = 0;
    for (int rank = 0; rank < options_.ranks; ++rank)
      on_first_machine += backend_.host_of(rank) == backend_.host_of(0) ? 1 : 0;
    conformance_.links_file = links_file(large, small, one_element, on_first_machine);
  }

  void time_pairs() {
    const std::vector<CallTrial> all = pair_trials(options_.ranks, options_.bytes);
    if (all.empty()) return;
    int64_t wrong = 0;
    const std::vector<PairSpeed> speeds = speeds_of(all, wrong);
    const std::string what = counted(int64_t(all.size()), "pair");
    if (speeds.empty()) return print_row("send", what, untimed(wrong));
    const double slowest = std::ranges::min(speeds, {}, &PairSpeed::bytes_a_second).bytes_a_second;
    print_row("send", "the slowest of " + what,
              text("{0:>19.2f}{0:>9.2f}{1:>8}", slowest / 1e9, wrong));
    if (options_.measures_links) measure_links(speeds);
    conformance_.notes = slow_links(speeds);
    if (backend_.has_shared_cores())
      conformance_.notes = {"there are more ranks than cores, so the times say little"};
  }

  void sweep_primitives() {
    Script script(options_.is_quick ? 1 : options_.ranks);
    const std::vector<std::string> names = add_primitive_trials(script);
    const ScriptOutcome outcome = script.run(backend_, simulator_, {});
    print_row("primitives", counted(int64_t(names.size()), "case"),
              untimed(wrong_elements(outcome)));
    if (outcome.discrepancies.empty()) return;
    Finding finding{FindingKind::value};
    std::vector<int> trials;
    for (const Discrepancy& one : outcome.discrepancies) {
      insert_sorted(finding.ranks, one.rank);
      insert_sorted(trials, one.trial);
    }
    finding.headline =
        text("primitives differ from the simulator's on {}, in {}:", rank_ranges(finding.ranks),
             counted(int64_t(trials.size()), "case"));
    constexpr size_t most_named = 12;
    trials.resize(std::min(trials.size(), most_named));
    for (const int trial : trials) finding.details.push_back("  " + names[trial]);
    conformance_.findings.push_back(std::move(finding));
  }

  RealBackend& backend_;
  Simulator& simulator_;
  const ConformOptions& options_;
  const std::function<void(const std::string&)>& print_;
  bool has_heading_ = false;
  std::string description_;
  std::vector<WrongCall> wrong_calls_;
  Conformance conformance_;
};

}  // namespace

Conformance conform(RealBackend& backend, Simulator& simulator, const ConformOptions& options,
                    const std::function<void(const std::string&)>& print) {
  return Sweep(backend, simulator, options, print).run();
}

}  // namespace shardcheck::real
