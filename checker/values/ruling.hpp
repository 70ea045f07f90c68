#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "checker/result/value_summary.hpp"
#include "checker/values/comparison.hpp"
#include "compiler/spec/expectations.hpp"

namespace shardcheck {

/// A comparison, and the bounds that it is held to. By its error it is one of three things:
///
///   0 ---- holds ---- ceiling ---- is in doubt ---- bound ---- is a fault ---->
struct Ruling {
  Comparison comparison;
  double rounding = 0;  ///< What rounding can explain; infinite if the user's bound replaces it.
  double given = HUGE_VAL;               ///< What the user allows.
  const Tolerance* tolerance = nullptr;  ///< The spec's entry that gives it, if one does.

  double ceiling = HUGE_VAL;  ///< A larger error could be a fault, though rounding explains it.
  std::string why_doubtful = {};
  bool is_noise = false;  ///< It is a gradient that is zero but for rounding, so it shows nothing.
  std::optional<double> change = {};  ///< The largest, if it is an update that is held against it.

  double bound() const { return std::min(rounding, given); }
  bool is_fault() const { return !comparison.is_finite() || comparison.error() > bound(); }
  bool holds() const { return !is_fault() && comparison.error() <= ceiling; }
  bool is_in_doubt() const { return !is_fault() && !holds(); }
  Margin margin() const { return {comparison.error(), std::min(bound(), ceiling)}; }
  /// Whether the bound is the spec's own, being tighter than rounding's.
  bool is_by_tolerance() const { return tolerance && given < rounding; }
  /// Whether it fails now, and might hold if rounding were found to explain more.
  bool may_be_rounding() const {
    return comparison.whole_expected && comparison.is_finite() && comparison.error() > rounding;
  }

  /// Puts it in doubt if its error is above `most`.
  void doubt_above(double most, const std::string& why) {
    if (!(comparison.error() > most && most < ceiling)) return;
    ceiling = most;
    why_doubtful = why;
  }

  /// Makes a fault a doubt if its error is no more than `most`.
  void doubt_up_to(double most, const std::string& why) {
    if (!(comparison.error() > rounding && comparison.error() <= most)) return;
    doubt_above(rounding, why);
    rounding = most;
  }

  /// For one that is in doubt: a sentence that says how far it is off, and why that proves nothing.
  std::string doubt(int step) const;
};

}  // namespace shardcheck
