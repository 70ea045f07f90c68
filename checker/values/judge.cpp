#include "checker/values/judge.hpp"

#include <algorithm>

#include "checker/values/huge_elements.hpp"
#include "checker/values/likeness.hpp"

namespace shardcheck {
namespace {

// The most that a pass may leave unexplained, over the tensor's magnitude. Adam magnifies the noise
// of a param's gradient far more than the model does any other.
double ceiling_share(DType precision, bool is_update) {
  if (precision == DType::float64) return is_update ? 1e-4 : 1e-6;
  return precision == DType::float32 ? 1e-2 : 0.25;
}

// A huge element has a ceiling of its own: the same share of its own size.
bool exceeds_ceiling(const Comparison& comparison, double ceiling, double share) {
  if (!(comparison.error() > ceiling)) return false;
  if (!std::isfinite(comparison.leeway.huge_from)) return true;
  Comparison again = comparison;
  again.leeway.huge_share = std::max(again.leeway.huge_share, share);
  again.measure_again();
  return again.error() > ceiling;
}

// How many times further than a param a tensor moves that it is added to.
constexpr double drift_reach = 4;

std::string why_nudges_prove_nothing(DType type) {
  const std::string why = "a change in the last digits moves the reference as far";
  if (type != DType::float64) return text("in {}, {}. Check it in a wider type", type, why);
  return why +
         ". The model has a value at a threshold or a tie, or it magnifies every error. Move the "
         "value off the threshold, or try another seed, fewer layers or fewer steps";
}

Magnitudes magnitudes_in(const Comparison& comparison) {
  const double largest = comparison.distance.magnitude;
  if (is_modest(largest) || !is_floating(comparison.probe->type.dtype)) return {largest};
  if (comparison.expected) {
    return magnitudes_of(
        comparison.whole_expected ? comparison.whole_expected : comparison.expected, largest);
  }
  if (comparison.layout != Comparison::Layout::regular) return {largest};
  return magnitudes_of(comparison.assembled(), largest);
}

// In a type of two bytes, the floor is as large as a wrong count or scale can be.
void doubt_what_rounding_seldom_gives(Ruling& ruling) {
  const Comparison& comparison = ruling.comparison;
  const DType type = comparison.precision.value_or(DType::float64);
  const double unit = epsilon(type) * comparison.distance.magnitude;
  if (!is_half(type) || !ruling.holds() || comparison.error() <= 2 * unit) return;
  if (comparison.has_whole_pair()) {
    const Likeness likeness = likeness_of(comparison);
    if (likeness.count >= 4 &&
        std::fabs(likeness.factor - 1) > std::max(2 * epsilon(type), 3 * likeness.scatter)) {
      ruling.doubt_above(2 * unit,
                         text("it is {:.3g} times the reference throughout, which is within the "
                              "rounding of {}. Check it in float32",
                              likeness.factor, type));
    }
  }
  if (comparison.has_finer_side && comparison.stored_rounding == 0) {
    ruling.doubt_above(
        3 * unit,
        text("it may be rounded to {}, which seldom moves it so far. Check it in float32", type));
  }
}

// Rounding to two bytes often puts an activation on the other side of a ReLU's kink. That changes
// some rows of a gradient by far more than the floor, but not the gradient as a whole.
void doubt_what_a_kink_may_give(Ruling& ruling) {
  constexpr double most_scatter = 0.25;
  const Comparison& comparison = ruling.comparison;
  const DType type = comparison.precision.value_or(DType::float64);
  if (!is_half(type) || !ruling.is_fault() || !comparison.has_whole_pair() ||
      comparison.largest_gap() > ruling.rounding)
    return;
  const Likeness likeness = likeness_of(comparison);
  if (likeness.scatter > most_scatter || std::fabs(likeness.factor - 1) > likeness.scatter) return;
  ruling.doubt_up_to(
      comparison.distance.magnitude,
      text("it is nearly right as a whole, and rounding to {} may have moved a value "
           "across a kink, such as a ReLU's. Check it in float32",
           type));
}

// The least difference before a cast to 8 bits can move its result by a whole place.
void doubt_what_8_bits_may_give(Ruling& ruling) {
  const Comparison& comparison = ruling.comparison;
  DType type = comparison.probe->type.dtype;
  if (!is_float8(type) && comparison.expected) type = comparison.expected.dtype();
  if (!is_float8(type)) return;
  ruling.doubt_up_to((type == DType::float8_e4m3fn ? 0.125 : 0.25) * comparison.distance.magnitude,
                     text("that is within one place of {}. Compare it before it is cast", type));
}

}  // namespace

double rounding_floor(DType coarsest) {
  if (coarsest == DType::float64) return 1e-11;
  return epsilon(coarsest) * (coarsest == DType::float32 ? 256 : 8);
}

double tightest_tolerance(const Expectations& expect, const TensorId& tensor, double magnitude,
                          const Tolerance*& which) {
  double least = HUGE_VAL;
  const auto consider = [&](const Tolerance& tolerance) {
    const double bound = tolerance.atol + tolerance.rtol * magnitude;
    if (!(bound < least) || !matches(tolerance.pattern, to_string(tensor))) return;
    least = bound;
    which = &tolerance;
  };
  if (expect.plain_tolerance) consider(*expect.plain_tolerance);
  std::ranges::for_each(expect.tolerances, consider);
  return least;
}

Ruling Judge::rule(Comparison comparison) const {
  const Probe& probe = *comparison.probe;
  comparison.precision = comparison.precision.value_or(bounds_.coarsest);
  const double share = is_floating(probe.type.dtype) ? rounding_floor(*comparison.precision) : 0;
  const Magnitudes sizes = magnitudes_in(comparison);
  double& size = comparison.distance.magnitude;
  const bool stays_infinite = std::isinf(size) && bounds_.has_overflowed &&
                              (!sizes.largest_finite || bounds_.has_overflowed());
  // The user's `rtol` is a share of the largest element, however huge.
  const double largest = sizes.largest_finite.value_or(0);
  if (!stays_infinite) size = sizes.ordinary;
  const double rounding = std::max(share * sizes.ordinary, comparison.stored_rounding);
  Ruling ruling{std::move(comparison), rounding};
  if (has_absolute_bounds()) {
    ruling.rounding = HUGE_VAL;
    ruling.given = bounds_.atol.value_or(0) + bounds_.rtol.value_or(0) * largest;
  } else if (bounds_.expect) {
    if (bounds_.expect->plain_tolerance) ruling.rounding = HUGE_VAL;
    ruling.given = tightest_tolerance(*bounds_.expect, probe.tensor, largest, ruling.tolerance);
  }
  if (std::isfinite(sizes.huge_from) && ruling.comparison.error() <= ruling.given) {
    ruling.comparison.leeway = {sizes.huge_from, share};
    if (ruling.comparison.error() > ruling.rounding) ruling.comparison.measure_again();
  }
  return ruling;
}

void Judge::reconsider(std::span<Ruling> rulings, int step) {
  NudgedRuns* const runs = bounds_.nudged_runs;
  WholeTensors nudged;
  for (int sample = 0; runs && sample < runs->most_samples() &&
                       std::ranges::any_of(rulings, &Ruling::may_be_rounding);
       ++sample) {
    nudged.clear();
    nudged = runs->tensors(sample, step);
    for (Ruling& ruling : rulings) {
      const Comparison& comparison = ruling.comparison;
      const auto moved = nudged.find(comparison.reference_id);
      if (moved == nudged.end() || !comparison.whole_expected) continue;
      const Leeway leeway{comparison.leeway.huge_from,
                          comparison.leeway.huge_share / NudgedRuns::margin};
      const double movement = distance(moved->second, comparison.whole_expected, 1, leeway).error;
      if (std::isfinite(movement))
        ruling.rounding = std::max(ruling.rounding, NudgedRuns::margin * movement);
    }
  }
  if (runs && bounds_.has_ceiling) set_ceilings(rulings, nudged);
}

// A nudge that flips a threshold moves a tensor as far as any fault does. A tensor that is zero but
// for rounding is moved by its own size too, but is tiny beside the others.
void Judge::set_ceilings(std::span<Ruling> rulings, const WholeTensors& nudged) {
  std::optional<double> largest;
  const auto is_tiny = [&](double value) {
    if (value <= rounding_floor(DType::float64)) return true;
    if (!largest) {
      largest = 0;
      for (const auto& [id, tensor] : nudged)
        largest = std::max(*largest, ordinary_magnitude(tensor));
    }
    return value <= rounding_floor(DType::float64) * *largest;
  };
  double drift = drift_;
  for (Ruling& ruling : rulings) {
    const Comparison& comparison = ruling.comparison;
    const Probe& probe = *comparison.probe;
    if (!ruling.holds() || std::isinf(ruling.rounding)) continue;
    const DType type = comparison.precision.value_or(bounds_.coarsest);
    const double ceiling =
        std::max({ceiling_share(type, comparison.is_update()) * comparison.distance.magnitude,
                  comparison.stored_rounding, probe.is_gradient() ? 0 : drift_reach * drift_});
    const bool is_step_of_noise =
        comparison.is_update() && noisy_params_.contains(probe.tensor.name);
    if (exceeds_ceiling(comparison, ceiling, ceiling_share(type, comparison.is_update())) &&
        !is_step_of_noise) {
      if (!is_tiny(comparison.error())) {
        ruling.doubt_above(ceiling, why_nudges_prove_nothing(type));
      } else if (probe.is_gradient()) {
        noisy_params_.insert(probe.tensor.name);
      }
    }
    if (comparison.is_update() && ruling.holds() && type == DType::float64)
      drift = std::max(drift, comparison.error());
  }
  drift_ = drift;
}

void Judge::review(Ruling& ruling, int step) {
  const Comparison& comparison = ruling.comparison;
  const Probe& probe = *comparison.probe;
  if (std::isinf(ruling.rounding) || comparison.error() > ruling.given) return;
  const bool is_followed = comparison.has_whole_pair() && comparison.is_finite() &&
                           is_floating(probe.type.dtype) && !probe.per_microbatch &&
                           comparison.reference_id.variant.empty() && !comparison.is_inner;
  if (is_followed && comparison.is_update()) {
    updates_.judge(ruling, step, rounding_floor(comparison.precision.value_or(bounds_.coarsest)));
  } else if (is_followed && probe.is_gradient()) {
    updates_.note_gradient(comparison);
  } else if (is_followed) {
    updates_.note_value(comparison, step);
  }
  weigh(ruling, step);
}

void Judge::weigh(Ruling& ruling, int step) const {
  const Comparison& comparison = ruling.comparison;
  if (std::isinf(ruling.rounding) || comparison.error() > ruling.given || !comparison.is_finite() ||
      !is_floating(comparison.probe->type.dtype))
    return;
  doubt_what_rounding_seldom_gives(ruling);
  if (ruling.holds()) return;
  doubt_what_8_bits_may_give(ruling);
  if (comparison.probe->is_gradient()) {
    weigh_noise(ruling, step);
    doubt_what_a_kink_may_give(ruling);
  }
  if (ruling.change) return;
  weigh_drift(ruling, step);
  // A value that passes through Python, or comes from another rank, is not followed.
  if (comparison.precision != bounds_.coarsest) {
    ruling.doubt_up_to(rounding_floor(bounds_.coarsest) * comparison.distance.magnitude,
                       text("it is not seen to depend on the code's {0} values, but would be "
                            "within their rounding if it did. Check it with no cast to {0}",
                            bounds_.coarsest));
  }
}

// Some gradients are zero in exact arithmetic, so that each side holds only its own noise.
void Judge::weigh_noise(Ruling& ruling, int step) const {
  const Comparison& comparison = ruling.comparison;
  const DType type = comparison.precision.value_or(bounds_.coarsest);
  const auto largest = bounds_.largest_gradients.find(step);
  if (largest == bounds_.largest_gradients.end()) return;
  const double noise = (is_half(type) ? 1 : 64) * epsilon(type) * largest->second;
  if (worse(comparison.distance.magnitude, comparison.error()) > noise) return;
  // Where nudged runs have measured the noise, they decide.
  if (bounds_.nudged_runs && ruling.is_fault()) return;
  const Likeness likeness = comparison.has_whole_pair() ? likeness_of(comparison) : Likeness{};
  const double times = std::max(std::fabs(likeness.factor), 1 / std::fabs(likeness.factor));
  const double exact = rounding_floor(is_half(type) ? DType::float32 : type);
  const bool is_multiple =
      likeness.has_many_digits && likeness.factor != 1 && likeness.scatter <= exact &&
      (likeness.count > 2 || (times < 1024 && std::fabs(times - std::round(times)) <= exact));
  const char* why =
      "it is as small beside the other gradients as their rounding. Check it in a wider type, or "
      "leave it out if it is zero in exact arithmetic";
  if (is_multiple && likeness.factor != 0 && ruling.is_fault()) return;  // Noise is no multiple.
  if (is_multiple || comparison.largest_gap() > std::min(ruling.rounding, ruling.ceiling) ||
      (is_half(type) && !bounds_.nudged_runs))
    return ruling.doubt_up_to(noise, why);
  ruling.rounding = std::max(ruling.rounding, noise);
  ruling.ceiling = HUGE_VAL;
  ruling.is_noise = !bounds_.nudged_runs;
}

// Where Adam has made steps of noise, the two sides go on from different params. If their gradient
// is truly zero, only tensors on the way show it, such as the keys that a bias is added to.
void Judge::weigh_drift(Ruling& ruling, int step) const {
  constexpr double most_share = 0.25;
  const Comparison& comparison = ruling.comparison;
  const double drift = drift_reach * updates_.drift_before(step);
  if (drift == 0 || ruling.holds() || comparison.is_update()) return;
  const bool is_measured = bounds_.nudged_runs && !ruling.is_fault();
  if ((comparison.is_inner || (is_measured && !comparison.probe->is_gradient())) &&
      comparison.error() <= drift) {
    ruling.rounding = std::max(ruling.rounding, drift);
    ruling.ceiling = HUGE_VAL;
  } else if (comparison.largest_gap() <= ruling.rounding) {
    const double share = std::min(drift / updates_.largest_param(), most_share);
    ruling.doubt_up_to(ruling.rounding + share * comparison.distance.magnitude,
                       text("rounding in earlier steps has moved the params apart by {:.3g}. Check "
                            "fewer steps, or a wider type",
                            drift / drift_reach));
  }
}

}  // namespace shardcheck
