#pragma once

#include <cmath>
#include <functional>
#include <set>
#include <span>

#include "checker/values/nudged_runs.hpp"
#include "checker/values/ruling.hpp"
#include "checker/values/updates.hpp"

namespace shardcheck {

/// The difference that any two orders of arithmetic may show, over a tensor's largest magnitude.
double rounding_floor(DType coarsest);

/// Where a Judge learns how much difference to allow. This is all that tells a spec's run, a record
/// against a spec, and two records apart.
struct Bounds {
  /// The narrowest floating type in use. It sets the floor of a tensor with no precision of its
  /// own.
  DType coarsest = DType::float64;

  /// Measured: a reference that can be run again with its rounding changed.
  NudgedRuns* nudged_runs = nullptr;
  /// False if another run has shown the plan to be right, so that a wide bound hides nothing.
  bool has_ceiling = true;

  /// Stored: a record's own bounds come with each Comparison. Where nothing can be run again, the
  /// largest gradient of each training step tells which others are zero but for rounding.
  std::map<int, double> largest_gradients = {};

  /// Given by the user: `expect.tolerance`, or else --atol and --rtol, which take the place of all.
  const Expectations* expect = nullptr;
  std::optional<double> atol = {};
  std::optional<double> rtol = {};

  /// Asked of an infinity that both sides have. Without it, they are simply equal.
  std::function<bool()> has_overflowed = {};
};

/// Decides which differences are more than rounding, for every command.
///
/// A float32 tensor whose largest element is 2 may at first differ by 2 * 256 * 2^-23 = 6.1e-5. If
/// it differs by 1e-4, `reconsider` runs the reference with other rounding. If that moves the
/// tensor by 1e-5, its bound becomes 16 times as much, and it holds. If it differs by 1 and the
/// other rounding moves it as far, it is in doubt.
class Judge {
 public:
  explicit Judge(Bounds bounds) : bounds_(std::move(bounds)) {}

  /// By the bounds that are known without running anything. A huge element is held to its own size,
  /// and the rest to theirs.
  Ruling rule(Comparison comparison) const;

  /// Widens the bounds of one training step's rulings by nudged runs, while any might then hold.
  /// Steps must not go back, and gradients come before updates.
  void reconsider(std::span<Ruling> rulings, int step);

  /// For tensors that were recorded, where no float64 run can decide: looks again at a ruling in
  /// the light of the training so far. Give it each tensor once, in the order in which they were
  /// computed: initial params, then each step's gradients before its updated params.
  void review(Ruling& ruling, int step);

  /// The same for a ruling that is only a trial, and is not to be remembered.
  void weigh(Ruling& ruling, int step) const;

  /// A param's first value, if both sides were given it and `review` will not see it.
  void note_initial(const std::string& name, const Tensor& whole) {
    updates_.note_initial(name, whole);
  }

 private:
  bool has_absolute_bounds() const { return bounds_.atol || bounds_.rtol; }
  void set_ceilings(std::span<Ruling> rulings, const WholeTensors& nudged);
  void weigh_noise(Ruling& ruling, int step) const;
  void weigh_drift(Ruling& ruling, int step) const;

  Bounds bounds_;
  Updates updates_;
  std::set<std::string> noisy_params_;  ///< Their gradients are zero but for rounding.
  double drift_ = 0;  ///< The most that nudged runs have explained of an update in float64.
};

/// The least bound that `expect.tolerance` puts on a tensor, or infinity. Sets `which`.
double tightest_tolerance(const Expectations& expect, const TensorId& tensor, double magnitude,
                          const Tolerance*& which);

}  // namespace shardcheck
