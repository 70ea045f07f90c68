#pragma once

#include <cmath>
#include <set>
#include <span>

#include "checker/result/value_summary.hpp"
#include "checker/values/comparison.hpp"
#include "checker/values/nudged_runs.hpp"
#include "compiler/spec/expectations.hpp"

namespace shardcheck {

/// The difference that any two orders of arithmetic may show, over a tensor's largest magnitude.
double rounding_floor(DType coarsest);

/// Where a Judge learns how much difference to allow. This is all that tells a spec's run, a record
/// against a spec, and two records apart.
struct Bounds {
  DType coarsest = DType::float64;  ///< The narrowest floating type in use, which sets the floor.

  /// Measured: a reference that can be run again with its rounding changed.
  NudgedRuns* nudged_runs = nullptr;

  /// Stored: a record's own bounds come with each Comparison. Where nothing can be run again, the
  /// largest gradient of each training step tells which others are zero but for rounding.
  std::map<int, double> largest_gradients = {};

  /// Given by the user: `expect.tolerance`, or else --atol and --rtol, which take the place of all.
  const Expectations* expect = nullptr;
  std::optional<double> atol = {};
  std::optional<double> rtol = {};
};

/// A comparison, and the bounds that it is held to.
struct Ruling {
  Comparison comparison;
  double rounding = 0;  ///< What rounding can explain; infinite if the user's bound replaces it.
  double given = HUGE_VAL;               ///< What the user allows.
  const Tolerance* tolerance = nullptr;  ///< The spec's entry that gives it, if one does.

  double bound() const { return std::min(rounding, given); }
  bool holds() const { return comparison.is_finite() && comparison.error() <= bound(); }
  Margin margin() const { return {comparison.error(), bound()}; }
  /// Whether the bound is the spec's own, being tighter than rounding's.
  bool is_by_tolerance() const { return tolerance && given < rounding; }
  /// Whether it fails now, and might hold if rounding were found to explain more.
  bool may_be_rounding() const {
    return comparison.whole_expected && comparison.is_finite() && comparison.error() > rounding;
  }
};

/// Decides which differences are more than rounding, for every command.
///
/// A float32 tensor whose largest element is 2 may at first differ by 2 * 256 * 2^-23 = 6.1e-5. If
/// it differs by 1e-4, `reconsider` runs the reference with other rounding. If that moves the
/// tensor by 1e-5, its bound becomes 16 times as much, and it holds.
class Judge {
 public:
  explicit Judge(Bounds bounds) : bounds_(std::move(bounds)) {}

  /// By the bounds that are known without running anything.
  Ruling rule(Comparison comparison) const;

  /// Widens the bounds of one training step's rulings by nudged runs, while any might then hold.
  /// Steps must not go back.
  void reconsider(std::span<Ruling> rulings, int step) const;

  /// Whether a ruling that fails is about a gradient that is zero but for rounding, or about the
  /// update that an optimizer has made of one. Gradients must be asked about before updates.
  bool is_noise(const Ruling& ruling, int step);

 private:
  bool has_absolute_bounds() const { return bounds_.atol || bounds_.rtol; }

  Bounds bounds_;
  std::set<TensorId> noisy_gradients_;
};

/// The least bound that `expect.tolerance` puts on a tensor, or infinity. Sets `which`.
double tightest_tolerance(const Expectations& expect, const TensorId& tensor, double magnitude,
                          const Tolerance*& which);

}  // namespace shardcheck
