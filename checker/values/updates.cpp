#include "checker/values/updates.hpp"

#include <algorithm>
#include <cmath>

#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

double apart(double a, double b) { return a == b ? 0 : std::fabs(a - b); }

// A record may hold a param in a wider type than its own, which its values then give away.
double spacing_of(const Tensor& values, DType held_as, DType computed_in) {
  for (const DType type : {DType::bfloat16, DType::float16, DType::float32}) {
    if (epsilon(type) > epsilon(held_as) && epsilon(type) <= epsilon(computed_in) &&
        distance(dense_as(values, type), values).error == 0)
      return epsilon(type);
  }
  return epsilon(held_as);
}

}  // namespace

// One step's change to one param, on both sides.
class Updates::Update {
 public:
  Update(const Comparison& after, const Value& before, const Gradients* gradients, int steps)
      : gradients_(gradients), huge_from_(after.leeway.huge_from) {
    const Tensor got = after.assembled();
    got_ = values_of<double>(got);
    wanted_ = values_of<double>(after.expected);
    wanted_before_ = values_of<double>(before.expected);
    got_before_ = before.pieces.mesh ? values_of<double>(before.pieces.assembled(
                                           {DType::float64, got.shape()}, before.placement))
                                     : wanted_before_;
    const DType type = after.probe->type.dtype;
    const DType computed_in = after.precision.value_or(type);
    // Ones and zeros that were never updated fit any type.
    const double spacing =
        std::max(spacing_of(after.expected, after.expected.dtype(), computed_in),
                 got_ == got_before_ ? epsilon(type) : spacing_of(got, type, computed_in));
    is_half = spacing > epsilon(DType::float32);
    own_rounding = spacing * (is_half ? 2 : 8) * steps;
    for (size_t i = 0; i < got_.size(); ++i) {
      if (!std::isfinite(wanted_[i]) || !std::isfinite(wanted_before_[i])) continue;
      change = std::max(change, change_of(i));
      drift = std::max(drift, apart(got_[i], wanted_[i]));
    }
  }

  // `most_rounding` limits what is allowed for the rounding of the param's own type.
  Tensor slack(const Shape& shape, double most_rounding) const {
    std::vector<double> slack(got_.size());
    for (size_t i = 0; i < slack.size(); ++i) {
      const double rounding = rounding_of(i);
      slack[i] =
          explained(i) +
          (std::fabs(wanted_[i]) >= huge_from_ ? rounding : std::min(rounding, most_rounding));
    }
    return tensor_of({DType::float64, shape}, slack);
  }

  // Whether most of the elements that move are off by over `share` of their own change. An
  // optimizer that follows signs turns only a few the other way.
  bool are_most_off(double share, bool allows_rounding) const {
    int64_t moving = 0;
    int64_t off = 0;
    for (size_t i = 0; i < got_.size(); ++i) {
      const double rounding = allows_rounding ? rounding_of(i) : 0;
      if (!(std::max(change_of(i), apart(got_[i], got_before_[i])) > rounding)) continue;
      ++moving;
      if (apart(got_[i], wanted_[i]) > explained(i) + rounding + share * change_of(i)) ++off;
    }
    // One or two elements may round differently by chance.
    return 2 * off > moving && off >= (allows_rounding ? 1 : 4);
  }

  double change = 0;
  double drift = 0;
  double own_rounding = 0;  // As a share of each element.
  bool is_half = false;

 private:
  double change_of(size_t i) const { return apart(wanted_[i], wanted_before_[i]); }

  double rounding_of(size_t i) const {
    return own_rounding * std::max(std::fabs(wanted_[i]), std::fabs(wanted_before_[i]));
  }

  // By the element's past, and by its gradient.
  double explained(size_t i) const {
    constexpr double magnification = 4;
    const double inherited = apart(got_before_[i], wanted_before_[i]);
    if (!gradients_ || gradients_->squared_errors[i] == 0) return inherited;
    const double share =
        magnification * std::sqrt(gradients_->squared_errors[i] / gradients_->squares[i]);
    return share < 1 ? inherited + share * change : HUGE_VAL;
  }

  const Gradients* gradients_;
  double huge_from_;
  std::vector<double> got_;
  std::vector<double> wanted_;
  std::vector<double> got_before_;
  std::vector<double> wanted_before_;
};

void Updates::note_initial(const std::string& name, const Tensor& whole) {
  values_[name] = {.expected = whole, .pieces = {}, .placement = {}};
}

void Updates::note_value(const Comparison& comparison, int step) {
  values_[comparison.probe->tensor.name] = {.expected = comparison.expected,
                                            .pieces = comparison.pieces,
                                            .placement = comparison.probe->placement,
                                            .replica_gap = comparison.largest_gap(),
                                            .step = step};
}

void Updates::note_gradient(const Comparison& comparison) {
  const std::vector<double> got = values_of<double>(comparison.assembled());
  const std::vector<double> wanted = values_of<double>(comparison.expected);
  Gradients& own = gradients_[comparison.probe->tensor.name];
  own.squares.resize(got.size());
  own.squared_errors.resize(got.size());
  for (size_t i = 0; i < got.size(); ++i) {
    // A loss scaler skips a step whose gradients have overflowed.
    if (!std::isfinite(got[i] - wanted[i])) continue;
    own.squares[i] += wanted[i] * wanted[i];
    own.squared_errors[i] += (got[i] - wanted[i]) * (got[i] - wanted[i]);
  }
  ++own.count;
  own.replicas_differ = own.replicas_differ || comparison.largest_gap() > 0;
}

void Updates::judge(Ruling& ruling, int step, double share) {
  // An optimizer may magnify rounding in ways of its own, but no fault is as small as this.
  constexpr double least_share = 0.01;
  Comparison& comparison = ruling.comparison;
  const std::string& name = comparison.probe->tensor.name;
  const auto earlier = values_.find(name);
  if (earlier == values_.end() || earlier->second.expected.shape() != comparison.expected.shape())
    return note_value(comparison, step + 1);
  const Value before = earlier->second;
  note_value(comparison, step + 1);
  const auto found = gradients_.find(name);
  const bool has_gradients = found != gradients_.end() &&
                             int64_t(found->second.squares.size()) == comparison.expected.count();
  const Update update(comparison, before, has_gradients ? &found->second : nullptr,
                      std::max(step + 1 - before.step, 1));

  const double size = comparison.distance.magnitude;
  // In float64 a share of the param is small enough.
  const double least = comparison.precision == DType::float64 ? share * size : 0;
  const double of_param = std::min(ruling.rounding, ruling.ceiling);
  const double of_change =
      std::min(of_param, std::max(least, std::max(share, least_share) * update.change));
  comparison.leeway.slack = update.slack(comparison.expected.shape(), of_param - of_change);
  comparison.measure_again();
  // Replicas that are given one gradient make one update, whatever their type.
  const double allowed_gap = has_gradients && found->second.replicas_differ
                                 ? of_param - of_change + 2 * update.change
                                 : (update.is_half ? 0 : update.own_rounding * size);
  for (double& gap : comparison.replica_gaps)
    gap = std::max(gap - before.replica_gap - allowed_gap, 0.0);

  const bool knows_gradients = has_gradients && found->second.count > step;
  // An element whose gradient is cancelled by its decay, or by its past, may turn the other way.
  const double of_turn =
      is_half(comparison.precision.value_or(DType::float64)) ? 2 * update.change : 0;
  if (comparison.error() <= of_change || comparison.largest_gap() > of_change ||
      (comparison.error() <= std::max(of_param, of_turn) && update.are_most_off(0.25, true))) {
    ruling.rounding = of_change;
    ruling.change = update.change;
  } else if (knows_gradients) {
    const char* why = "the gradients do not explain that, but the optimizer may magnify rounding";
    ruling.change = update.change;
    ruling.doubt_up_to(of_turn, why);
    ruling.doubt_above(of_change, why);
  }
  if (ruling.holds() && update.is_half && update.are_most_off(0.5, false)) {
    comparison.leeway.slack = update.slack(comparison.expected.shape(), 0);
    comparison.measure_again();
    ruling.rounding = of_param;
    ruling.doubt_above(0, "most elements are off, but the step is as small as the type's rounding");
  }
  if (ruling.is_fault()) return;
  drifts_[step] = std::max(drifts_[step], update.drift);
  largest_param_ = std::max(largest_param_, size);
}

double Updates::drift_before(int step) const {
  const auto later = drifts_.lower_bound(step);
  return later == drifts_.begin() ? 0 : std::prev(later)->second;
}

}  // namespace shardcheck
