#include "checker/diagnosis/pieces_diagnosis.hpp"

#include <algorithm>
#include <cmath>

#include "checker/diagnosis/heat_map.hpp"
#include "checker/diagnosis/ratio.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

bool near(double a, double b) { return std::fabs(a - b) <= 1e-3 * std::fabs(b); }

// Any two numbers have a ratio, so for a scalar only a simple one says something.
std::optional<double> simple_ratio(double factor, int largest_term) {
  std::optional<double> best;
  for (int denominator = 1; denominator <= largest_term; ++denominator) {
    const double numerator = std::round(factor * denominator);
    const double ratio = numerator / denominator;
    if (std::fabs(numerator) <= largest_term &&
        (!best || std::fabs(ratio - factor) < std::fabs(*best - factor)))
      best = ratio;
  }
  return best;
}

class Diagnosis {
 public:
  Diagnosis(const Ruling& fault, int step)
      : fault_(fault),
        comparison_(fault.comparison),
        probe_(*comparison_.probe),
        pieces_(comparison_.pieces),
        mesh_(*pieces_.mesh),
        claim_(probe_.placement),
        expected_(comparison_.expected),
        finding_{.location = probe_.location, .tensor = probe_.tensor, .step = step} {}

  Finding run() {
    for (int axis = 0; axis < int(comparison_.replica_gaps.size()); ++axis) {
      if (!(comparison_.replica_gaps[axis] <= fault_.bound())) differing_.push_back(axis);
    }
    if (comparison_.has_wrong_shape()) {
      finding_.headline = text("{} has the shape {}, but the reference's has {}", subject(),
                               probe_.type.shape, expected_.shape());
    } else if (!std::isfinite(comparison_.distance.error) ||
               !std::isfinite(comparison_.distance.magnitude)) {
      explain_not_finite();
    } else if (!differing_.empty()) {
      explain_replicas();
    } else {
      explain_value();
    }
    if (fault_.change)
      say(text("The step changes the reference's by up to {:.3g}.", *fault_.change));
    if (expected_ && !comparison_.has_wrong_shape()) add_heat_map();
    return std::move(finding_);
  }

 private:
  // Of the copy that the first wrong rank has a piece of.
  void add_heat_map() {
    Axes axes = claim_.cut_axes();
    for (const int axis : claim_.partial_axes()) insert_sorted(axes, axis);
    Pieces copy{&mesh_, std::vector<Tensor>(pieces_.of_rank.size())};
    for (const int rank :
         mesh_.group(finding_.ranks.empty() ? pieces_.first_holder() : finding_.ranks[0], axes)) {
      if (!pieces_.of_rank[rank]) return;  // A record need not hold every copy in full.
      copy.of_rank[rank] = pieces_.of_rank[rank];
    }
    const Tensor whole = copy.assembled({DType::float64, expected_.shape()}, claim_);
    HeatMap heat = heat_map(whole, expected_, fault_.bound());
    heat.cuts = claim_.cuts;
    finding_.evidence = std::make_shared<Evidence>(Evidence{std::move(heat)});
  }

  std::string subject() const {
    const std::string name = probe_.role == Probe::Role::updated
                                 ? text("the updated {}", probe_.tensor)
                                 : to_string(probe_.tensor);
    const std::string part = probe_.per_microbatch && probe_.part != Probe::Part::summand
                                 ? text(" of microbatch {}", comparison_.microbatch)
                                 : "";
    return name + part +
           (probe_.role == Probe::Role::share ? text(", as it leaves `{}`,", probe_.block) : "");
  }

  void say(const std::string& detail, std::string fix = {}) {
    finding_.details.push_back(detail);
    if (!fix.empty()) finding_.fix = std::move(fix);
  }

  bool is_right_as(const Placement& placement) const {
    return pieces_.fit(expected_.shape(), placement) &&
           pieces_.distance_from(expected_, placement, comparison_.leeway).error <= fault_.bound();
  }

  Placement with_partial(const Axes& axes, Reduction op) const {
    Placement placement = claim_;
    for (const int axis : axes) placement.make_partial(axis, op);
    return placement;
  }

  std::string axis_argument(const Axes& axes) const {
    const std::string names = join(split(mesh_.label(axes), '+'), ", ");
    return axes.size() == 1 ? names : "[" + names + "]";
  }

  template <class IsFaulty>
  std::vector<int> holders_where(const IsFaulty& is_faulty) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < mesh_.rank_count(); ++rank) {
      if (pieces_.of_rank[rank] && is_faulty(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  std::vector<int> wrong_ranks() const {
    std::vector<signed char> verdicts(mesh_.rank_count(), -1);
    const Axes summed = claim_.partial_axes();
    return holders_where([&](int rank) {
      signed char& wrong = verdicts[mesh_.member(rank, summed, 0)];
      if (wrong < 0) {
        const Distance own = pieces_.distance_on(rank, expected_, claim_, comparison_.leeway);
        wrong = own.error <= fault_.bound() ? 0 : 1;
      }
      return wrong == 1;
    });
  }

  void explain_not_finite() {
    const bool on_one_device = expected_ && !std::isfinite(comparison_.distance.magnitude);
    finding_.headline =
        text("{} is not finite{}", subject(), on_one_device ? ", on one device too" : "");
    finding_.is_finite = false;
    finding_.ranks =
        holders_where([&](int rank) { return !std::isfinite(magnitude(pieces_.of_rank[rank])); });
    if (!on_one_device && finding_.ranks.empty() && expected_ && std::isinf(magnitude(expected_)))
      finding_.headline = text("{} is finite where the reference is infinite", subject());
    if (!on_one_device && !finding_.ranks.empty())
      finding_.headline += ", on " + rank_ranges(finding_.ranks);
  }

  void explain_replicas() {
    finding_.kind = FindingKind::replica;
    finding_.axis = mesh_.name(differing_[0]);
    finding_.headline =
        text("{} differs between ranks that should hold the same values", subject());
    finding_.ranks = expected_ ? wrong_ranks() : std::vector<int>{};
    const std::vector<int> holders = holders_where([](int) { return true; });
    const std::string over = mesh_.label(differing_);
    if (finding_.ranks.empty()) finding_.ranks = holders;
    if (expected_ && !contains(differing_, probe_.stage_axis)) {
      for (const Reduction op : {Reduction::sum, Reduction::avg, Reduction::max, Reduction::min}) {
        // A few ranks that are too high or too low would pass for a missing min or max.
        if (!adds(op) && 2 * finding_.ranks.size() < holders.size()) continue;
        if (!is_right_as(with_partial(differing_, op))) continue;
        const char* done =
            std::array{"Summed", "Averaged", "Reduced by max", "Reduced by min"}[size_t(op)];
        return say(
            text("{} over {}, it equals the reference: the code lacks an all_reduce of it over {}.",
                 done, over, over),
            missing_reduction(op));
      }
    }
    if (finding_.ranks.size() < holders.size())
      return explain_some_ranks(
          holders,
          "Give every rank the same code, inputs and random seed here, or broadcast the result.");
    say(text("Along {}, they differ by up to {:.3g}, and no sum or average of them is right.", over,
             comparison_.largest_gap()),
        text("Some value in `{}` is each rank's own where all {} ranks should agree on it: "
             "all_reduce or all_gather it, in one order on every rank.",
             probe_.block.empty() ? to_string(probe_.tensor) : probe_.block, over));
  }

  std::string missing_reduction(Reduction op) const {
    const std::string axis = axis_argument(differing_);
    if (probe_.role != Probe::Role::share) {
      return text("Reduce it before it leaves: all_reduce(..., {}{}).", axis,
                  op == Reduction::sum ? "" : text(", op={}", op));
    }
    return text(
        "In `{0}`, use identity({1}, {2}, backward=all_reduce){3} in place of {1}, or all_reduce "
        "its gradient after the backward pass.",
        probe_.block, probe_.alias, axis,
        op == Reduction::avg ? text(" with its gradient divided by size({})", axis) : "");
  }

  void explain_some_ranks(const std::vector<int>& holders, const std::string& fix) {
    std::vector<int> right;
    std::ranges::set_difference(holders, finding_.ranks, std::back_inserter(right));
    say(text("Only {} {} wrong; {} {} right.", rank_ranges(finding_.ranks),
             finding_.ranks.size() == 1 ? "is" : "are", rank_ranges(right),
             right.size() == 1 ? "is" : "are"),
        fix);
  }

  void explain_value() {
    finding_.headline =
        text("{} differs from the reference by {:.3g}, where {} {:.3g}", subject(),
             comparison_.distance.error,
             fault_.is_by_tolerance() ? "`expect.tolerance` allows" : "rounding explains",
             fault_.bound());
    finding_.ranks = wrong_ranks();
    got_ = values_of<double>(pieces_.assembled({DType::float64, expected_.shape()}, claim_));
    wanted_ = values_of<double>(expected_);
    clear_masks();
    if (explain_factor() || explain_order() || explain_other_claim() || explain_offset()) return;
    const std::vector<int> holders = holders_where([](int) { return true; });
    if (finding_.ranks.size() == holders.size()) return;
    if (probe_.role == Probe::Role::share) return explain_some_ranks(holders, "");
    for (const int axis : claim_.cut_axes()) {
      if (finding_.ranks !=
          holders_where([&](int rank) { return mesh_.coordinate(rank, axis) > 0; }))
        continue;
      return explain_some_ranks(holders,
                                text("It is right only where rank({0}) is 0, so look for a "
                                     "position or index that is local and "
                                     "should be global: it needs this rank's offset along {0}.",
                                     mesh_.name(axis)));
    }
    explain_some_ranks(holders,
                       "Look at what those ranks do differently: a condition on rank(...), an "
                       "offset, or a shorter piece.");
  }

  // How far the tensor may be from a pattern. Under a wide bound, any would fit.
  double within(double bound) const { return std::min(bound, comparison_.distance.error / 4); }

  // Huge elements that agree would fit no factor that the others do.
  void clear_masks() {
    const Leeway& leeway = comparison_.leeway;
    for (size_t i = 0; i < got_.size(); ++i) {
      const double size = std::fabs(wanted_[i]);
      if (size >= leeway.huge_from &&
          (got_[i] == wanted_[i] || std::fabs(got_[i] - wanted_[i]) <= leeway.huge_share * size))
        got_[i] = wanted_[i] = 0;
    }
  }

  std::optional<double> fitted_factor() const {
    const double size = comparison_.distance.magnitude;
    double cross = 0;
    double square = 0;
    for (size_t i = 0; i < got_.size(); ++i) {
      cross += got_[i] / size * (wanted_[i] / size);
      square += wanted_[i] / size * (wanted_[i] / size);
    }
    if (!std::isfinite(cross / square)) return std::nullopt;
    const std::optional<double> factor =
        got_.size() == 1 ? simple_ratio(cross / square, std::max(64, mesh_.rank_count()))
                         : std::stod(text("{:.9g}", cross / square));
    if (!factor) return factor;
    const double slack = within(fault_.bound() * std::max(1.0, std::fabs(*factor))) +
                         (got_.size() == 1 ? 0 : 1e-8 * std::fabs(*factor) * size);
    for (size_t i = 0; i < got_.size(); ++i) {
      if (std::fabs(got_[i] - *factor * wanted_[i]) > slack) return std::nullopt;
    }
    return *factor == 1 ? std::nullopt : factor;
  }

  bool explain_factor() {
    finding_.factor = fitted_factor();
    if (!finding_.factor) return false;
    const double factor = *finding_.factor;
    if (factor == 0) {
      finding_.headline = text("{} is all zeros, but the reference's is not", subject());
      if (probe_.is_gradient())
        say("No gradient reaches it.",
            "Look for a detach or a backward=none on its way to the loss, or a missing grad(...) "
            "step.");
      return true;
    }
    finding_.headline = text("{} is {} times the reference", subject(), as_ratio(factor));
    const double times = std::max(factor, 1 / factor);
    Axes axes = mesh_.long_axes();
    std::erase_if(axes, [&](int axis) { return !near(times, mesh_.size(axis)); });
    if (axes.size() == 1) finding_.axis = mesh_.name(axes[0]);
    if (axes.empty() && mesh_.long_axes().size() > 1 && near(times, mesh_.rank_count())) {
      explain_factor_of(mesh_.long_axes(), factor);
      return true;
    }
    const auto summed =
        std::ranges::find_if(axes, [&](int axis) { return claim_.partial_on(axis).has_value(); });
    if (summed != axes.end()) axes = {*summed};
    if (axes.size() == 1) {
      explain_factor_of(axes, factor);
    } else {
      finding_.fix = text("Look for a count or a scale that is off by {}.", as_ratio(times));
    }
    return true;
  }

  void explain_factor_of(const Axes& axes, double factor) {
    const std::string over = mesh_.label(axes);
    const std::string size = text("size({})", axis_argument(axes));
    const std::optional<Reduction> op =
        axes.size() == 1 ? claim_.partial_on(axes[0]) : std::nullopt;
    const std::string rescale =
        probe_.role == Probe::Role::share
            ? text("use scale_grad({}, {}{})", probe_.alias, factor > 1 ? "1 / " : "", size)
            : text("{} it by {}", factor > 1 ? "divide" : "multiply", size);
    if (factor > 1 && op == Reduction::sum &&
        pieces_.replica_gap(axes[0], claim_) <= fault_.bound()) {
      say(text("Every {0} rank has the whole value already, and it is then summed over {0}.", over),
          text("Reduce it over {} only once: drop the earlier all_reduce or the later sum, or {}.",
               over, rescale));
    } else if (factor > 1) {
      say(text("That is the size of {}: it is summed where it should be averaged, or is summed "
               "twice.",
               over),
          text("Average over {}, or {}.", over, rescale));
    } else {
      say(text("That is 1 over the size of {}: it is averaged where it should be summed, or is "
               "divided twice.",
               over),
          text("Sum over {}, or {}.", over, rescale));
    }
  }

  bool explain_order() {
    std::vector<double> got = got_;
    std::vector<double> wanted = wanted_;
    std::ranges::sort(got);
    std::ranges::sort(wanted);
    if (!std::ranges::equal(got, wanted, [&](double a, double b) {
          return std::fabs(a - b) <= within(fault_.bound());
        }))
      return false;
    for (const Placement& other : other_cuts()) {
      if (!is_right_as(other)) continue;
      say(text("It is right, with the chunks in another order: the ranks hold it as {}.",
               describe_with_order(other)),
          "Make the code cut or gather it in the order that its users expect.");
      return true;
    }
    say("It has the right values, with the chunks in another order.",
        "Check the dim and the order of each gather, all_to_all and reshape: ranks' pieces are "
        "joined in rank order. In a ring, count the shifts.");
    return true;
  }

  std::string describe_with_order(const Placement& placement) const {
    std::string words = describe(placement, mesh_);
    for (const Cuts& cuts : placement.cuts) {
      if (cuts.size() > 1) words += text(", cut by {} first", mesh_.name(cuts[0].axis));
    }
    return words;
  }

  // The claim with two axes exchanged, or one cut made on another dim or in blocks.
  std::vector<Placement> other_cuts() const {
    std::vector<Placement> others;
    for (const int axis : claim_.cut_axes()) {
      const int dim = claim_.dim_cut_by(axis);
      const auto cut_in = [&](Placement& placement, int which) -> Cut& {
        return *std::ranges::find(placement.cuts[claim_.dim_cut_by(which)], which, &Cut::axis);
      };
      for (const int other : claim_.cut_axes()) {
        Placement swapped = claim_;
        Cut& own = cut_in(swapped, axis);
        std::swap(own, cut_in(swapped, other));
        others.push_back(swapped);
      }
      for (const Cut& cut : {Cut{.axis = axis, .blocks = 2, .mirrored = true}, Cut{axis, 2},
                             Cut{axis, 3}, Cut{axis}}) {
        Placement changed = claim_;
        cut_in(changed, axis) = cut;
        if (divides_evenly(expected_.shape()[dim], changed.cuts[dim], mesh_))
          others.push_back(changed);
      }
    }
    return others;
  }

  bool explain_other_claim() {
    for (const auto& [axis, claimed] : claim_.partials) {
      Placement alone = claim_;
      alone.replicate(axis);
      const std::string& name = mesh_.name(axis);
      if (is_right_as(alone)) {
        say(text("The first {0} rank has the whole value already, and the others' are then reduced "
                 "into it.",
                 name),
            text("Reduce it over {} only once, or let the other ranks give zeros.", name));
        return true;
      }
      for (const Reduction op : {Reduction::sum, Reduction::avg, Reduction::max, Reduction::min}) {
        if (op == claimed || !is_right_as(with_partial({axis}, op))) continue;
        say(text("Reduced over {} by {}, and not by {}, it is right.", name, op, claimed),
            text("Reduce it over {} with op={}.", name, op));
        return true;
      }
    }
    return false;
  }

  // Rows that are all off by the same vector: a bias or a constant that was counted too often.
  bool explain_offset() {
    if (comparison_.is_update()) return false;
    const double slack = within(2 * fault_.bound());
    const size_t row = expected_.ndim() == 0 ? 1 : size_t(expected_.shape().back());
    const double first = got_[0] - wanted_[0];
    if (got_.size() == row && (row > 1 || std::fabs(first - std::round(first)) > fault_.bound() ||
                               std::round(first) == 0))
      return false;
    for (size_t i = row; i < got_.size(); ++i) {
      if (std::fabs(got_[i] - wanted_[i] - (got_[i % row] - wanted_[i % row])) > slack)
        return false;
    }
    say(got_.size() == 1 ? text("It is off by exactly {:g}.", first)
                         : "Every row is off by the same amounts.",
        "A bias or constant is added to each rank's part of a sum, and so counts once for each "
        "rank: add it after the all_reduce.");
    return true;
  }

  const Ruling& fault_;
  const Comparison& comparison_;
  const Probe& probe_;
  const Pieces& pieces_;
  const Mesh& mesh_;
  const Placement& claim_;
  const Tensor& expected_;
  Finding finding_;
  Axes differing_;
  std::vector<double> got_;
  std::vector<double> wanted_;
};

}  // namespace

Finding diagnose_pieces(const Ruling& fault, int step) { return Diagnosis(fault, step).run(); }

}  // namespace shardcheck
