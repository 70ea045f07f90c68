// Holds one record against another.
#include <algorithm>
#include <cmath>

#include "checker/commands/sides.hpp"
#include "checker/values/open_placement.hpp"
#include "checker/values/rounding.hpp"

namespace shardcheck {
namespace {

bool is_complete(const Record& record) {
  return !record.partial && record.ranks_cut_short().empty();
}

class RecordPair {
 public:
  RecordPair(const Side& first, const Side& second, const CompareOptions& options,
             Coverage& coverage, Result& result)
      : first_(first),
        second_(second),
        options_(options),
        coverage_(coverage),
        result_(result),
        wanted_(recorded_tensors(first.record)),
        got_(recorded_tensors(second.record)),
        coarsest_(coarsest_type(wanted_, coarsest_type(got_))),
        has_same_microbatches_(first.record.mesh == second.record.mesh &&
                               microbatch_count(wanted_) == microbatch_count(got_)),
        log_(result, first.is_plain || second.is_plain) {}

  void compare_tensors() {
    std::map<TensorId, std::vector<const RecordedTensor*>> unmet;
    for (const RecordedTensor& held : got_) unmet[held.id()].push_back(&held);
    std::set<TensorId> met;
    for (const RecordedTensor& wanted : wanted_) {
      if (wanted.probe.is_gradient() && wanted.is_whole && wanted.fits) {
        double& largest = largest_gradients_[wanted.first->step];
        if (const double size = magnitude(wanted.assembled()); std::isfinite(size))
          largest = std::max(largest, size);
      }
    }
    for (const RecordedTensor& wanted : wanted_) {
      const auto found = unmet.find(wanted.id());
      const bool pairs =
          found != unmet.end() && (!wanted.first->microbatch || has_same_microbatches_);
      const double counterpart = pairs ? found->second[0]->rounding : 0;
      check_replicas(wanted, counterpart, first_.name);
      if (pairs) {
        for (const RecordedTensor* got : found->second) compare(wanted, *got);
        met.insert(wanted.id());
      } else {
        leave_out_lone(wanted, first_, second_);
      }
    }
    for (const RecordedTensor& got : got_) {
      if (met.contains(got.id())) continue;
      check_replicas(got, 0, "");
      leave_out_lone(got, second_, first_);
    }
    if (result_.findings.empty()) {
      for (const std::string& name : unplaced_)
        coverage_.leave_out(name, "they have no placement, and are wrong under any simple one",
                            true);
    }
    coverage_.tensors = log_.compared();
  }

  void compare_calls() {
    const Record& wanted = first_.record;
    const Record& made = second_.record;
    if (first_.is_plain || second_.is_plain) return;
    const int steps = std::min(wanted.steps(), made.steps());
    if (wanted.steps() != made.steps()) {
      coverage_.leave_out(text("the steps after the first {}", steps), "one side has no more",
                          true);
    }
    if (!wanted.has_calls || !made.has_calls) {
      if (wanted.has_calls || made.has_calls)
        coverage_.leave_out("the calls", "one side has not recorded them", false);
      return;
    }
    if (wanted.mesh.rank_count() != made.mesh.rank_count())
      return coverage_.leave_out("the calls", "the numbers of ranks differ", false);
    CallComparison calls(first_.name, second_.name, false);
    for (const auto& [rank, own] : made.ranks) {
      const auto other = wanted.ranks.find(rank);
      if (other == wanted.ranks.end()) continue;
      coverage_.has_compared_calls = true;
      calls.add_rank(rank, calls_of_steps(other->second, set_up_step, steps),
                     calls_of_steps(own, set_up_step, steps), !own.ended || !other->second.ended);
    }
    coverage_.calls = calls.calls_compared();
    if (std::optional<Finding> finding = calls.finding())
      result_.findings.push_back(std::move(*finding));
  }

 private:
  double bound_for(const TensorTrial& trial, double other_rounding) const {
    if (const auto given = given_bound(options_, trial.magnitude())) return *given;
    if (!is_floating(trial.held->probe.type.dtype)) return 0;
    return std::max(rounding_floor(coarsest_) * trial.magnitude(),
                    trial.held->rounding + other_rounding);
  }

  void check_replicas(const RecordedTensor& held, double other_rounding, const std::string& whose) {
    TensorTrial trial(held, {});
    trial.bound = bound_for(trial, other_rounding);
    if (trial.is_measured() && (trial.holds() || !is_noise(held, trial)))
      log_.add(trial, nullptr, whose);
  }

  // A gradient that is zero but for rounding, or the update that an optimizer has made of one.
  bool is_noise(const RecordedTensor& held, const TensorTrial& trial) {
    constexpr double roundings = 64;
    if (options_.atol || options_.rtol || is_half(coarsest_) || !(trial.error() < HUGE_VAL))
      return false;
    if (held.first->updated) return noisy_gradients_.contains(gradient_name(held.probe.name));
    const double noise = roundings * epsilon(coarsest_) * largest_gradients_[held.first->step];
    if (!held.probe.is_gradient() || !(worse(trial.magnitude(), trial.error()) <= noise))
      return false;
    noisy_gradients_.insert(held.probe.name);
    return true;
  }

  void compare(const RecordedTensor& wanted, const RecordedTensor& got) {
    const std::string why = "the pieces that are here do not make a whole";
    const Tensor expected = wanted.assembled();
    if (wanted.is_open())
      return coverage_.leave_out(got.probe.name, first_.name + " gives them no placement", false);
    if (!expected) return coverage_.leave_out(got.probe.name, why, is_complete(first_.record));
    if (got.is_open()) return compare_open(wanted, got, expected);
    TensorTrial trial(got, expected);
    if (!trial.is_measured() || (!got.is_whole && is_complete(second_.record)))
      coverage_.leave_out(got.probe.name, why, is_complete(second_.record));
    if (!trial.is_measured()) return;
    trial.bound = bound_for(trial, wanted.rounding);
    if (!trial.holds() && is_noise(got, trial))
      return coverage_.leave_out(got.probe.name, "the gradient is zero but for rounding", false);
    // A tensor that surely differs shows that the earlier one was not just placed oddly.
    if (!trial.holds() && result_.findings.empty() && unexplained_) log_.add(*unexplained_);
    log_.add(trial);
  }

  // A partial value is right only if something later sums it, which the gradients would show.
  void compare_open(const RecordedTensor& wanted, const RecordedTensor& got,
                    const Tensor& expected) {
    std::vector<RecordedTensor> placings =
        possible_placings(got, expected.shape(), largest_gradients_.contains(wanted.first->step));
    for (const RecordedTensor& placed : placings) {
      TensorTrial trial(placed, expected);
      trial.bound = bound_for(trial, wanted.rounding);
      if (trial.is_measured() && trial.holds()) return log_.add(trial);
    }
    if (!result_.findings.empty()) return;
    if (!unexplained_ && !placings.empty()) {
      unexplained_.emplace(likeliest_placing_.emplace(std::move(placings[0])), expected);
      unexplained_->bound = bound_for(*unexplained_, wanted.rounding);
    }
    unplaced_.push_back(got.probe.name);
  }

  void leave_out_lone(const RecordedTensor& held, const Side& own, const Side& other) {
    // A record of calls alone is not expected to have any tensor, nor a plain file all of a
    // record's.
    const bool other_has_some = !(&other == &first_ ? wanted_ : got_).empty();
    const bool matters = !held.is_optional() && (own.is_plain || !other.is_plain) &&
                         other_has_some && is_complete(other.record) &&
                         !in_microbatches(held, &other == &first_ ? wanted_ : got_);
    if (held.first->microbatch && !has_same_microbatches_)
      return coverage_.leave_out(held.probe.name, "the microbatches differ", false);
    coverage_.leave_out(held.first->key(), text("only {} has them", own.name), matters);
  }

  static bool in_microbatches(const RecordedTensor& held,
                              const std::vector<RecordedTensor>& others) {
    return std::ranges::any_of(others, [&](const RecordedTensor& other) {
      return other.first->microbatch && other.probe.name == held.probe.name;
    });
  }

  const Side& first_;
  const Side& second_;
  const CompareOptions& options_;
  Coverage& coverage_;
  Result& result_;
  std::vector<RecordedTensor> wanted_;
  std::vector<RecordedTensor> got_;
  DType coarsest_;
  bool has_same_microbatches_;
  TrialLog log_;
  std::map<int, double> largest_gradients_;
  std::set<std::string> noisy_gradients_;
  std::vector<std::string> unplaced_;  // Tensors of unknown placement that nothing has made right.
  std::optional<RecordedTensor> likeliest_placing_;
  std::optional<TensorTrial> unexplained_;  // The first of those.
};

}  // namespace

void compare_records(const Side& first, const Side& second, const CompareOptions& options,
                     Coverage& coverage, Result& result) {
  RecordPair pair(first, second, options, coverage, result);
  pair.compare_tensors();
  pair.compare_calls();
}

}  // namespace shardcheck
