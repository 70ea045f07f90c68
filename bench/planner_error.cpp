// The error of the planner's estimates on the runs of bench/published-runs.txt. Run it from the
// project's root, or through bench/planner.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>

#include "checker/estimate/estimate.hpp"
#include "checker/plan/summary.hpp"
#include "compiler/syntax/document.hpp"
#include "compiler/syntax/settings.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck {
namespace {

constexpr double gibibyte = 1 << 30;

// Tokens a second for each rank, and GiB on the worst one.
struct Figures {
  double rate = 0;
  double gibibytes = 0;
};

struct Run {
  std::string name = {};  // `-` for those that are only counted.
  std::string spec_name = {};
  Figures measured = {};
  bool is_fitted = false;
  Spec spec = {};
  Compiled compiled = {};
  Result planned = {};
  Figures estimated = {};

  bool is_named() const { return name != "-"; }
  bool is_playbook() const { return spec_name.starts_with("playbook"); }
  double error(double Figures::*figure) const { return estimated.*figure / (measured.*figure) - 1; }
};

using Runs = std::vector<Run*>;

std::deque<Run> read_runs() {
  std::deque<Run> runs;
  std::ifstream file("bench/published-runs.txt");
  if (!file) throw InputError("run it from the project's root");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    Run& run = runs.emplace_back(Run{.is_fitted = runs.size() % 2 == 0});
    std::istringstream words(line);
    words >> run.name >> run.spec_name >> run.measured.rate >> run.measured.gibibytes;
    Settings settings;
    for (std::string word; words >> word;) settings.push_back(parse_setting(word));
    run.spec = read_spec(
        with_settings(load_document(text("specs/published/{}.yaml", run.spec_name)), settings));
  }
  return runs;
}

template <class Predicate>
Runs those(const Runs& runs, const Predicate& is_wanted) {
  Runs wanted;
  std::ranges::copy_if(runs, std::back_inserter(wanted), [&](Run* run) { return is_wanted(*run); });
  return wanted;
}

// Buckets change little of a run's memory, so a fit summarises it only once.
void plan(Run& run) {
  if (run.compiled.mesh.distinct.empty()) run.compiled = compile(run.spec, {.for_running = false});
  if (run.planned.plan.programs.empty()) summarise_plan(run.spec, run.compiled, run.planned);
}

void estimate(const Runs& runs, bool keeps_programs) {
  parallel_for(int64_t(runs.size()), [&](int64_t number) {
    Run& run = *runs[number];
    plan(run);
    const Estimate made = estimate_plan(run.spec, run.compiled, run.planned.plan);
    run.estimated = {made.tokens_per_second() / run.spec.mesh.rank_count(), made.memory / gibibyte};
    if (keeps_programs) return;
    run.compiled = {};
    run.planned = {};
  });
}

struct Constant {
  const char* name;
  double& (*in)(Spec&);
  double Figures::*bears_on = &Figures::rate;
  double step = 1.04;  // The factor that the fit moves it by.
  bool is_playbooks_own = false;
  bool changes_programs = false;
};

const std::array constants{
    Constant{"efficiency", [](Spec& spec) -> double& { return spec.hardware->efficiency; }},
    Constant{.name = "launch, s",
             .in = [](Spec& spec) -> double& { return spec.hardware->launch; },
             .step = 1.08},
    Constant{.name = "slack",
             .in = [](Spec& spec) -> double& { return spec.hardware->slack; },
             .bears_on = &Figures::gibibytes},
    Constant{.name = "playbook: network efficiency",
             .in = [](Spec& spec) -> double& { return spec.hardware->links[1].efficiency; },
             .step = 1.08,
             .is_playbooks_own = true},
    Constant{.name = "playbook: network latency, s",
             .in = [](Spec& spec) -> double& { return spec.hardware->links[1].latency; },
             .is_playbooks_own = true},
    Constant{.name = "playbook: bucket, bytes",
             .in = [](Spec& spec) -> double& { return spec.sharding.bucket_bytes; },
             .step = 1.5,
             .is_playbooks_own = true,
             .changes_programs = true}};

// The first run is the playbook's, which has all of them.
double value_of(const Constant& constant, const Runs& runs) { return constant.in(runs[0]->spec); }

void set_constant(const Constant& constant, double value, const Runs& runs) {
  for (Run* run : runs) {
    if (constant.is_playbooks_own && !run->is_playbook()) continue;
    constant.in(run->spec) = value;
    if (constant.changes_programs) run->compiled = {};
  }
}

// The mean of the absolute log ratios, which a few mislabelled runs cannot drag far.
double misfit(const Runs& runs, double Figures::*figure) {
  estimate(runs, true);
  double sum = 0;
  for (const Run* run : runs) sum += std::fabs(std::log1p(run->error(figure)));
  return sum / double(runs.size());
}

// Moves each constant in turn for as long as that helps, until none has moved since its last turn.
void fit(const Runs& all, const Runs& fitted, double Figures::*figure) {
  double least = misfit(fitted, figure);
  const auto try_factor = [&](const Constant& constant, double factor) {
    const double before = value_of(constant, all);
    set_constant(constant, before * factor, all);
    const double now = misfit(fitted, figure);
    if (now >= least) set_constant(constant, before, all);
    return std::exchange(least, std::min(least, now)) > now;
  };
  for (size_t turn = 0, settled = 0; settled < constants.size(); ++turn, ++settled) {
    const Constant& constant = constants[turn % constants.size()];
    if (constant.bears_on != figure) continue;
    for (const double factor : {constant.step, 1 / constant.step}) {
      if (!try_factor(constant, factor)) continue;
      while (try_factor(constant, factor)) {
      }
      settled = 0;
      break;
    }
  }
}

void print_errors(const char* what, const Runs& runs, double Figures::*figure) {
  std::vector<double> errors;
  for (const Run* run : runs) errors.push_back(std::fabs(run->error(figure)));
  std::ranges::sort(errors);
  std::cout << text("  {:<34}{:>5}{:>8.1f}%{:>8.0f}%{:>12}\n", what, errors.size(),
                    100 * errors[errors.size() / 2], 100 * errors[errors.size() * 9 / 10],
                    std::ranges::count_if(errors, [](double error) { return error <= 0.15; }));
}

void print_choices(const Runs& sweep) {
  std::map<int, Runs> by_ranks;
  for (Run* run : sweep) by_ranks[run->spec.mesh.rank_count()].push_back(run);
  std::cout << "\nThe playbook's 8B run that is estimated fastest, over the fastest measured\n";
  for (const auto& [ranks, runs] : by_ranks) {
    const auto fastest = [&runs = runs](Figures Run::*by) {
      return std::ranges::max(runs, {}, [&](const Run* run) { return (run->*by).rate; });
    };
    std::cout << text(
        "  {:>4} GPUs  {:.2f}\n", ranks,
        fastest(&Run::estimated)->measured.rate / fastest(&Run::measured)->measured.rate);
  }
}

void report(const Runs& all) {
  std::cout << "Constants\n";
  for (const Constant& constant : constants)
    std::cout << text("  {:<36}{:.3g}\n", constant.name, value_of(constant, all));
  const Runs named = those(all, [](const Run& run) { return run.is_named(); });
  const Runs sweep =
      those(all, [](const Run& run) { return run.is_playbook() && run.spec.mesh.size(0) == 1; });
  std::cout << text("\n{:<36}{:>5}{:>9}{:>9}{:>12}\n", "Error", "runs", "median", "90th",
                    "within 15%");
  for (const bool is_fitted : {false, true}) {
    const auto half = [&](const Run& run) { return run.is_fitted == is_fitted; };
    std::cout << (is_fitted ? " fitted on\n" : " held out\n");
    print_errors("speed", those(all, half), &Figures::rate);
    print_errors("memory, of the named runs", those(named, half), &Figures::gibibytes);
    print_errors("memory, of all", those(all, half), &Figures::gibibytes);
  }
  print_choices(sweep);
  std::cout << text("\n{:<40}{:>22}{:>26}\n", "Named runs: measured, estimated", "GiB",
                    "tokens/s a GPU");
  for (const Run* run : named) {
    std::cout << text("  {:<30}{:<9}{:>7.1f}{:>7.1f}{:>+6.0f}%{:>11.0f}{:>8.0f}{:>+6.0f}%\n",
                      run->name, run->is_fitted ? "fitted" : "held out", run->measured.gibibytes,
                      run->estimated.gibibytes, 100 * run->error(&Figures::gibibytes),
                      run->measured.rate, run->estimated.rate, 100 * run->error(&Figures::rate));
  }
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  using namespace shardcheck;
  try {
    const bool fits = argc == 2 && std::string_view(argv[1]) == "--fit";
    if (argc > 1 && !fits) throw InputError("the only option is --fit");
    std::deque<Run> runs = read_runs();
    Runs all;
    for (Run& run : runs) all.push_back(&run);
    if (fits) {
      const Runs fitted = those(all, [](const Run& run) { return run.is_fitted; });
      fit(all, fitted, &Figures::rate);
      // Most of the playbook's figures of memory are of an unknown kind, and many are impossible.
      fit(all, those(fitted, [](const Run& run) { return run.is_named(); }), &Figures::gibibytes);
      for (Run* run : fitted) run->planned = {};
    }
    estimate(all, false);
    report(all);
  } catch (const InputError& error) {
    std::cerr << error.report() << '\n';
    return 2;
  }
}
