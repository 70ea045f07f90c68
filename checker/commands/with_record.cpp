// Holds one record against another: pairs their tensors, and puts each pair before the judge.
#include <algorithm>
#include <cmath>

#include "checker/commands/sides.hpp"
#include "checker/values/open_placement.hpp"

namespace shardcheck {
namespace {

bool is_complete(const Record& record) {
  return !record.partial && record.ranks_cut_short().empty();
}

class RecordMatching {
 public:
  RecordMatching(const Side& first, const Side& second, const CompareOptions& options,
                 Coverage& coverage, Result& result)
      : first_(first),
        second_(second),
        coverage_(coverage),
        verdict_(result.verdict),
        wanted_(recorded_tensors(first.record)),
        got_(recorded_tensors(second.record)),
        has_same_microbatches_(first.record.mesh == second.record.mesh &&
                               microbatch_count(wanted_) == microbatch_count(got_)),
        largest_gradients_(largest_gradients(wanted_)),
        coarsest_(coarsest_type(wanted_, coarsest_type(got_))),
        judge_({.coarsest = coarsest_,
                .largest_gradients = largest_gradients_,
                .atol = options.atol,
                .rtol = options.rtol}),
        findings_(result, first.is_plain || second.is_plain) {
    for (const RecordedTensor& wanted : wanted_) wanted_keys_.insert(wanted.key());
  }

  void compare_tensors() {
    std::map<std::pair<int, TensorId>, std::vector<const RecordedTensor*>> unmet;
    for (const RecordedTensor& held : got_) unmet[held.key()].push_back(&held);
    std::set<std::pair<int, TensorId>> met;
    for (const RecordedTensor& wanted : wanted_) {
      const auto found = unmet.find(wanted.key());
      const bool pairs =
          found != unmet.end() && (!wanted.id().microbatch || has_same_microbatches_);
      check_replicas(wanted, pairs ? found->second[0] : nullptr, first_.name);
      if (pairs) {
        for (const RecordedTensor* got : found->second) compare(wanted, *got);
        met.insert(wanted.key());
      } else {
        leave_out_lone(wanted, first_, second_);
      }
    }
    for (const RecordedTensor& got : got_) {
      if (met.contains(got.key())) continue;
      check_replicas(got, nullptr, "");
      leave_out_lone(got, second_, first_);
    }
    if (verdict_.findings.empty()) {
      for (const TensorId& tensor : unplaced_)
        leave_out(tensor, "they have no placement, and are wrong under any simple one", true);
    }
    coverage_.tensors = findings_.compared();
  }

 private:
  // Each side may be off by the rounding that it stores. Whole numbers must be equal.
  std::optional<Ruling> rule(const RecordedTensor& held, const Tensor& expected,
                             const RecordedTensor* other) const {
    std::optional<Comparison> comparison = compare_recorded(held, expected);
    if (!comparison) return std::nullopt;
    comparison->stored_rounding =
        is_floating(held.probe.type.dtype) ? held.rounding + (other ? other->rounding : 0) : 0;
    set_precision(*comparison, held, other ? *other : held);
    comparison->is_of_updated_param = expected && other && is_updated_param(*other);
    return judge_.rule(std::move(*comparison));
  }

  // Unless both records have followed the tensor's own history, any type in them may be part of it.
  void set_precision(Comparison& comparison, const RecordedTensor& one,
                     const RecordedTensor& other) const {
    const DType own = one.known_precision();
    const DType others = other.known_precision();
    const DType both = one.own_precision && other.own_precision ? coarser(own, others) : coarsest_;
    comparison.precision = both;
    comparison.has_finer_side = own != both || others != both;
  }

  // A plain file does not say which tensors are params, but they have a gradient in the step
  // before.
  bool is_updated_param(const RecordedTensor& wanted) const {
    return wanted.first->updated ||
           (first_.is_plain && !wanted.probe.is_gradient() &&
            wanted_keys_.contains({wanted.first->step - 1, gradient_of(wanted.id().name)}));
  }

  void add(const RecordedTensor& held, const Ruling& ruling, const std::string& whose = {}) {
    if (ruling.is_noise)
      return leave_out(held.id(), "the gradient is zero but for rounding", false);
    coverage_.note_doubt(ruling, held.first->step);
    findings_.add(held, ruling, nullptr, whose);
  }

  void leave_out(const TensorId& tensor, const std::string& why, bool matters) {
    coverage_.leave_out(to_string(tensor), why, matters);
  }

  void check_replicas(const RecordedTensor& held, const RecordedTensor* other,
                      const std::string& whose) {
    std::optional<Ruling> ruling = rule(held, {}, other);
    if (!ruling) return;
    judge_.weigh(*ruling, held.first->step);
    add(held, *ruling, whose);
  }

  void compare(const RecordedTensor& wanted, const RecordedTensor& got) {
    const std::string why = "the pieces that are here do not make a whole";
    const Tensor expected = wanted.assembled();
    if (wanted.is_open())
      return leave_out(got.id(), first_.name + " gives them no placement", false);
    if (!expected) return leave_out(got.id(), why, is_complete(first_.record));
    if (got.is_open()) return compare_open(wanted, got, expected);
    std::optional<Ruling> ruling = rule(got, expected, &wanted);
    if (!ruling || (!got.is_whole && is_complete(second_.record)))
      leave_out(got.id(), why, is_complete(second_.record));
    if (!ruling) return;
    judge_.review(*ruling, got.step_of_use() - (ruling->comparison.is_update() ? 1 : 0));
    // A tensor that surely differs shows that the earlier one was not just placed oddly.
    if (ruling->is_fault() && verdict_.findings.empty() && unexplained_)
      findings_.add(*likeliest_placing_, *unexplained_);
    add(got, *ruling);
  }

  // A partial value is right only if something later sums it, which the gradients would show.
  // They need not for a model's own output, unless it is one number, which is then the loss.
  void compare_open(const RecordedTensor& wanted, const RecordedTensor& got,
                    const Tensor& expected) {
    const bool may_be_partial = largest_gradients_.contains(wanted.first->step) &&
                                (!got.first->is_final || expected.count() == 1);
    std::vector<RecordedTensor> placings = possible_placings(got, expected.shape(), may_be_partial);
    std::optional<Ruling> doubtful;
    for (const RecordedTensor& placed : placings) {
      std::optional<Ruling> ruling = rule(placed, expected, &wanted);
      if (!ruling) continue;
      judge_.weigh(*ruling, got.first->step);
      if (ruling->holds()) return add(placed, *ruling);
      if (ruling->is_in_doubt() && !doubtful) doubtful = std::move(ruling);
    }
    if (doubtful) return coverage_.note_doubt(*doubtful, got.first->step);
    if (!verdict_.findings.empty()) return;
    if (!unexplained_ && !placings.empty()) {
      unexplained_ = rule(likeliest_placing_.emplace(std::move(placings[0])), expected, &wanted);
    }
    unplaced_.push_back(got.id());
  }

  void leave_out_lone(const RecordedTensor& held, const Side& own, const Side& other) {
    // A record of calls alone is not expected to have any tensor, nor a plain file all of a
    // record's.
    const std::vector<RecordedTensor>& others = &other == &first_ ? wanted_ : got_;
    const bool matters = !held.is_optional() && (own.is_plain || !other.is_plain) &&
                         !others.empty() && is_complete(other.record) &&
                         !in_microbatches(held, others);
    if (held.id().microbatch && !has_same_microbatches_)
      return leave_out(held.id(), "the microbatches differ", false);
    coverage_.leave_out(with_variant(held.id()), text("only {} has them", own.name), matters);
  }

  static bool in_microbatches(const RecordedTensor& held,
                              const std::vector<RecordedTensor>& others) {
    return std::ranges::any_of(others, [&](const RecordedTensor& other) {
      return other.id().microbatch && other.probe.tensor == held.probe.tensor;
    });
  }

  const Side& first_;
  const Side& second_;
  Coverage& coverage_;
  const Verdict& verdict_;
  std::vector<RecordedTensor> wanted_;
  std::set<std::pair<int, TensorId>> wanted_keys_;
  std::vector<RecordedTensor> got_;
  bool has_same_microbatches_;
  std::map<int, double> largest_gradients_;
  DType coarsest_;
  Judge judge_;
  RecordFindings findings_;
  std::vector<TensorId> unplaced_;  // Tensors of unknown placement that nothing has made right.
  std::optional<RecordedTensor> likeliest_placing_;
  std::optional<Ruling> unexplained_;  // The first of those.
};

}  // namespace

void compare_records(const Side& first, const Side& second, const CompareOptions& options,
                     Coverage& coverage, Result& result) {
  RecordMatching(first, second, options, coverage, result).compare_tensors();
  if (options.compares_calls) compare_calls(first, second, coverage, result);
}

}  // namespace shardcheck
