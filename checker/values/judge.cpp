#include "checker/values/judge.hpp"

#include <algorithm>

namespace shardcheck {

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
  const double size = comparison.distance.magnitude;
  const double floor = is_floating(probe.type.dtype) ? rounding_floor(bounds_.coarsest) * size : 0;
  const double rounding = std::max(floor, comparison.stored_rounding);
  Ruling ruling{std::move(comparison), rounding};
  if (has_absolute_bounds()) {
    ruling.rounding = HUGE_VAL;
    ruling.given = bounds_.atol.value_or(0) + bounds_.rtol.value_or(0) * size;
  } else if (bounds_.expect) {
    if (bounds_.expect->plain_tolerance) ruling.rounding = HUGE_VAL;
    ruling.given = tightest_tolerance(*bounds_.expect, probe.tensor, size, ruling.tolerance);
  }
  return ruling;
}

void Judge::reconsider(std::span<Ruling> rulings, int step) const {
  NudgedRuns* const runs = bounds_.nudged_runs;
  for (int sample = 0; runs && sample < runs->most_samples() &&
                       std::ranges::any_of(rulings, &Ruling::may_be_rounding);
       ++sample) {
    const WholeTensors nudged = runs->tensors(sample, step);
    for (Ruling& ruling : rulings) {
      const auto moved = nudged.find(ruling.comparison.reference_id);
      if (moved == nudged.end() || !ruling.comparison.whole_expected) continue;
      const double movement = distance(moved->second, ruling.comparison.whole_expected).error;
      if (std::isfinite(movement))
        ruling.rounding = std::max(ruling.rounding, NudgedRuns::margin * movement);
    }
  }
}

bool Judge::is_noise(const Ruling& ruling, int step) {
  constexpr double roundings = 64;
  const Comparison& comparison = ruling.comparison;
  const Probe& probe = *comparison.probe;
  if (has_absolute_bounds() || is_half(bounds_.coarsest) || !(comparison.error() < HUGE_VAL))
    return false;
  if (probe.role == Probe::Role::updated)
    return noisy_gradients_.contains(gradient_of(probe.tensor.name));
  const double noise = roundings * epsilon(bounds_.coarsest) * bounds_.largest_gradients[step];
  if (!probe.is_gradient() || !(worse(comparison.distance.magnitude, comparison.error()) <= noise))
    return false;
  noisy_gradients_.insert(probe.tensor);
  return true;
}

}  // namespace shardcheck
