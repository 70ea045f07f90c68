#include "checker/scripts/against_reference.hpp"

#include <algorithm>

#include "checker/scripts/outputs.hpp"
#include "checker/values/distance.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck::scripts {
namespace {

// A gradient that is zero in exact arithmetic holds the rounding of the terms that have cancelled.
constexpr double noise_share = 1e-12;

// The two runs' tensors, by the reference's names.
class Pairing {
 public:
  Pairing(const ScriptRun& mesh, const ScriptRun& reference)
      : mesh_(mesh),
        reference_(reference),
        ours_(pieces_by_moment(mesh, reference.layout)),
        theirs_(pieces_by_moment(reference, {})) {}

  const std::map<Moment, Pieces>& ours() const { return ours_; }
  const std::map<Moment, Pieces>& theirs() const { return theirs_; }

  Tensor expected(const Moment& moment) const {
    const auto found = theirs_.find(moment);
    if (found == theirs_.end()) return {};
    return assemble(reference_, found->second, {}, shape_of(moment)).values;
  }

  Whole got(const Moment& moment, int64_t terms = 0, const Tensor& standard = {}) const {
    const auto found = ours_.find(moment);
    if (found == ours_.end() || !std::ranges::all_of(found->second, [&](const Piece* piece) {
          return reference_.layout.contains({piece->rank, piece->name});
        }))
      return {};
    return assemble(mesh_, found->second, reference_.layout, shape_of(moment), terms, standard);
  }

  /// Of the ways to reduce replicas that differ, the one that comes nearest to `expected`.
  Tensor got_if_reduced(const Moment& moment, const Tensor& expected) const {
    const Whole plain = got(moment);
    Tensor nearest = plain.values;
    for (int terms = 1; nearest && plain.has_unequal_replicas && terms <= mesh_.world(); ++terms) {
      if (mesh_.world() % terms != 0) continue;
      const Tensor reduced = got(moment, terms).values;
      if (distance(reduced, expected).error < distance(nearest, expected).error) nearest = reduced;
    }
    return nearest;
  }

  double largest(int step, Role role) const {
    double size = 0;
    for (auto at = theirs_.lower_bound({step, role});
         at != theirs_.end() && at->first.step == step && at->first.role == role; ++at) {
      const double own = magnitude(expected(at->first));
      if (std::isfinite(own)) size = std::max(size, own);
    }
    return size;
  }

 private:
  const Shape& shape_of(const Moment& moment) const {
    return reference_.slots.at({0, moment.name}).shape;
  }

  const ScriptRun& mesh_;
  const ScriptRun& reference_;
  std::map<Moment, Pieces> ours_;
  std::map<Moment, Pieces> theirs_;
};

Margin gradient_margin(const Tensor& got, const Tensor& expected, double largest) {
  const double size = magnitude(expected);
  return margin_of(got, expected, DType::float64,
                   std::max(std::isfinite(size) ? widened_share * size : 0, noise_share * largest));
}

class ReferenceCheck {
 public:
  ReferenceCheck(const ScriptRun& mesh, const ScriptRun& reference)
      : mesh_(mesh), reference_(reference), pairing_(mesh, reference) {}

  Agreement run() && {
    for (const auto& [moment, pieces] : pairing_.theirs()) {
      if (moment.role != Role::raw) compare(moment, *pieces[0]);
    }
    for (const auto& [moment, pieces] : pairing_.ours()) {
      if (moment.role == Role::gradient && moment.step < reference_.steps &&
          !pairing_.theirs().contains(moment))
        agreement_.uncompared_gradients.insert(moment.name);
    }
    compare_outputs(mesh_, reference_, agreement_);
    return std::move(agreement_);
  }

 private:
  void compare(const Moment& moment, const Piece& theirs) {
    const Slot::Kind kind = reference_.slot_of(theirs).kind;
    const Tensor expected = pairing_.expected(moment);
    const bool is_gradient = moment.role == Role::gradient;
    const bool reduces_late =
        is_gradient && !mesh_.clues_of("calls-in-update", moment.step).empty();
    const Tensor got = reduces_late ? pairing_.got_if_reduced(moment, expected)
                                    : pairing_.got(moment, 0, expected).values;
    if (!got || !expected) {
      // A param that the mesh never uses, and that has no gradient on one rank, trains nowhere.
      if (is_gradient && (!expected || magnitude(expected) != 0))
        agreement_.uncompared_gradients.insert(moment.name);
      if (kind == Slot::Kind::buffer) agreement_.uncompared_buffers.insert(moment.name);
      return;
    }
    const Margin margin = is_gradient
                              ? gradient_margin(got, expected, largest_gradient(moment.step))
                              : value_margin(moment, theirs, got, expected);
    agreement_.values.note(moment.id(), margin);
    if (agreement_.types.emplace(moment.id(), expected.type()).second)
      ++agreement_.counts[is_gradient                  ? "gradient"
                          : !moment.state.empty()      ? "master weight"
                          : kind == Slot::Kind::buffer ? "buffer"
                                                       : "param"];
    agreement_.has_nonzero_gradient |= is_gradient && largest_gradient(moment.step) > 0;
    if (holds(margin) || !differing_.insert(moment.id()).second) return;
    const Piece& ours = *pairing_.ours().at(moment)[0];
    add({.moment = moment,
         .kind = kind,
         .source = ours.source,
         .margin = margin,
         .got = got,
         .expected = expected,
         .named_at = mesh_.slot_of(ours).named_at});
  }

  void add(Difference difference) {
    const auto earlier = std::ranges::find_if(agreement_.differences, [&](const Difference& one) {
      return one.moment.role == difference.moment.role &&
             (one.kind == Slot::Kind::buffer) == (difference.kind == Slot::Kind::buffer);
    });
    if (earlier == agreement_.differences.end()) {
      agreement_.differences.push_back(std::move(difference));
      return;
    }
    difference.later = ++earlier->later;
    // One wrong gradient disturbs others, as through clipping, so the farthest off is reported.
    const Moment& moment = difference.moment;
    if (moment.role == Role::gradient && moment.step == earlier->moment.step &&
        difference.margin.is_closer_to_failing(earlier->margin))
      *earlier = std::move(difference);
  }

  // An update is held against all the change so far, and not against the param.
  Margin value_margin(const Moment& moment, const Piece& theirs, const Tensor& got,
                      const Tensor& expected) const {
    const Slot& slot = reference_.slot_of(theirs);
    const Tensor start = pairing_.expected({slot.step, Role::initial, moment.name});
    const bool is_learnt = slot.kind != Slot::Kind::buffer && start;
    const double size = is_learnt ? distance(expected, start).error : magnitude(expected);
    return margin_of(got, expected, DType::float64, std::isfinite(size) ? widened_share * size : 0);
  }

  double largest_gradient(int step) {
    const auto [entry, is_new] = largest_.try_emplace(step);
    if (is_new) entry->second = pairing_.largest(step, Role::gradient);
    return entry->second;
  }

  const ScriptRun& mesh_;
  const ScriptRun& reference_;
  Pairing pairing_;
  Agreement agreement_;
  std::set<TensorId> differing_;
  std::map<int, double> largest_;
};

}  // namespace

Agreement hold_against_reference(const ScriptRun& mesh, const ScriptRun& reference) {
  return ReferenceCheck(mesh, reference).run();
}

GradientRelation relate_gradients(const ScriptRun& mesh, const ScriptRun& reference, int step,
                                  Role role) {
  const Pairing pairing(mesh, reference);
  const double largest = pairing.largest(step, role);
  std::vector<std::optional<double>> factors;
  bool agree = true;
  for (const auto& [moment, _] : pairing.theirs()) {
    if (moment.step != step || moment.role != role) continue;
    const Tensor expected = pairing.expected(moment);
    const Tensor got =
        role == Role::raw ? pairing.got_if_reduced(moment, expected) : pairing.got(moment).values;
    if (!got || !expected) return {};
    agree &= holds(gradient_margin(got, expected, largest));
    if (magnitude(expected) > 1e-6 * largest) factors.push_back(factor_between(got, expected));
  }
  if (factors.empty()) return {};
  const bool is_constant = std::ranges::all_of(factors, [&](const std::optional<double>& one) {
    return one && factors[0] && are_close(*one, *factors[0]);
  });
  return {agree, is_constant ? factors[0] : std::nullopt};
}

}  // namespace shardcheck::scripts
