#include "checker/commands/search.hpp"

#include <algorithm>
#include <atomic>

#include "checker/search/shortlist.hpp"
#include "core/base/parallel.hpp"

namespace shardcheck {
namespace {

// Of the time that a search takes, about this much goes on the shortlist.
constexpr double share_of_shortlist = 0.6;

size_t most_checks(size_t shown) { return 2 * shown + 2; }

double step_seconds_of(const Result& result) { return result.plan.estimate->step_seconds; }

// Checks candidates in full, for as long as one may still earn a place.
class Finals {
 public:
  Finals(std::vector<Candidate> candidates, size_t shown)
      : waiting_(std::move(candidates)), shown_(shown), checks_left_(most_checks(shown)) {}

  std::vector<Candidate> next_round() {
    std::vector<Candidate> round;
    std::erase_if(waiting_, [&](const Candidate& candidate) {
      const bool is_taken = round.size() < checks_left_ && has_chance(candidate, round);
      if (is_taken) round.push_back(candidate);
      return is_taken;
    });
    checks_left_ -= round.size();
    return round;
  }

  void take(const Candidate& candidate, Result result) {
    const std::optional<Estimate>& estimate = result.plan.estimate;
    if (estimate && candidate.rough.seconds > 0) {
      const double ratio = estimate->step_seconds / candidate.rough.seconds;
      true_over_rough_ = std::min(ratio, true_over_rough_.value_or(ratio));
    }
    if (status_of(result) == Status::pass && estimate && estimate->fits()) {
      const auto best = best_of_mesh_.find(candidate.mesh);
      if (best == best_of_mesh_.end() || step_seconds_of(result) < step_seconds_of(best->second))
        best_of_mesh_[candidate.mesh] = std::move(result);
      return;
    }
    std::erase_if(waiting_, [&](const Candidate& other) {
      return other.mesh == candidate.mesh && other.rough.fullness >= candidate.rough.fullness;
    });
    if (!first_failure_) first_failure_ = std::move(result);
  }

  std::vector<Result> winners() {
    std::vector<Result> results;
    for (auto& [mesh, result] : best_of_mesh_) results.push_back(std::move(result));
    std::ranges::stable_sort(results, {}, step_seconds_of);
    results.resize(std::min(results.size(), shown_));
    return results;
  }

  Result& first_failure() { return first_failure_.value(); }

 private:
  // A second plan on a mesh must promise a gain that is worth a check.
  bool has_chance(const Candidate& candidate, const std::vector<Candidate>& round) const {
    constexpr double least_gain = 1.01;
    if (std::ranges::count(round, candidate.mesh, &Candidate::mesh) > 0) return false;
    const double hoped = candidate.rough.seconds * true_over_rough_.value_or(1) * least_gain;
    size_t ahead = round.size();
    for (const auto& [mesh, result] : best_of_mesh_) {
      if (step_seconds_of(result) > hoped) continue;
      if (mesh == candidate.mesh) return false;
      ++ahead;
    }
    return ahead < shown_;
  }

  std::vector<Candidate> waiting_;
  size_t shown_;
  size_t checks_left_;
  std::optional<double> true_over_rough_;  // The least so far.
  std::map<size_t, Result> best_of_mesh_;
  std::optional<Result> first_failure_;
};

void explain_empty_search(Result& nearest, const Hardware& hardware, int ranks) {
  const std::optional<Estimate>& estimate = nearest.plan.estimate;
  if (!estimate || estimate->fits()) {
    nearest.verdict.notes.push_back(
        text("no plan on {} passes; this is the first that was tried", counted(ranks, "rank")));
    return;
  }
  nearest.verdict.status = Status::fail;
  nearest.verdict.findings.insert(
      nearest.verdict.findings.begin(),
      {.kind = FindingKind::budget,
       .headline = text("no plan was found that fits on {}: this one needs {} of {}",
                        counted(ranks, "rank"), byte_size(estimate->memory),
                        byte_size(estimate->memory_limit)),
       .location = hardware.location,
       .fix = "Use more ranks or a shorter sequence, or name steps in `train.fused`."});
}

}  // namespace

std::vector<Result> search_plans(const Yaml& document, const std::string& path,
                                 const Settings& pinned, const SearchOptions& options) {
  const Choices choices(document, pinned);
  const Options meshes = choices.meshes(options.ranks);
  const auto shown = size_t(options.shown);
  options.on_stage(text("Estimating plans on {} {} of {}", meshes.size(),
                        meshes.size() == 1 ? "mesh" : "meshes", counted(options.ranks, "rank")));
  Finals finals(shortlist(choices, meshes, shown,
                          [&](double share) { options.on_progress(share * share_of_shortlist); }),
                shown);
  options.on_stage("Checking the best in full");
  std::atomic<size_t> checked = 0;
  for (std::vector<Candidate> round; !(round = finals.next_round()).empty();) {
    std::vector<Result> results(round.size());
    parallel_jobs(int64_t(round.size()), [&](int64_t number) {
      results[number] = check_document(document, path, choices.common() + round[number].settings,
                                       {.simulator = options.simulator, .runs = false});
      const double share = double(++checked) / double(most_checks(shown));
      options.on_progress(share_of_shortlist + share * (1 - share_of_shortlist));
    });
    for (size_t number = 0; number < round.size(); ++number)
      finals.take(round[number], std::move(results[number]));
  }
  if (std::vector<Result> winners = finals.winners(); !winners.empty()) return winners;
  explain_empty_search(finals.first_failure(), *choices.spec_with({}).hardware, options.ranks);
  return {std::move(finals.first_failure())};
}

}  // namespace shardcheck
