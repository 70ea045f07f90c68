#pragma once

#include "checker/result/result.hpp"

namespace shardcheck {

/// Reports for people leave out a part that is under this share of its whole.
constexpr double negligible_share = 0.001;

/// A named amount of seconds or bytes.
struct Portion {
  std::string name;
  double amount = 0;
};

/// What the text and the page of a plan open with.
struct PlanOverview {
  std::optional<bool> fits;  ///< Nothing if no limit is known.
  std::string memory;        ///< A sentence each.
  std::string speed;
  std::string peak;
  std::vector<Portion> time = {};  ///< Where a step goes, if that is estimated.
  std::vector<Portion> held = {};  ///< The largest groups of tensors at the worst peak.
};

/// The result must have programs.
PlanOverview overview_of(const Result& result);

/// On the worst device: the estimate, or else the peak of live tensors.
double memory_needed(const PlanSummary& plan);
/// What that is held against: `hardware.memory`, or else `expect.max_memory`.
std::optional<double> memory_limit(const PlanSummary& plan);
std::optional<bool> fits_memory(const PlanSummary& plan);

/// "params 4 KiB, gradients 4 KiB, optimizer 0 B, activations 2 KiB"
std::string to_string(const MemoryParts& parts);

/// The bubble of its pipeline: the one that was timed, or else the schedule's, with what that
/// assumes.
std::string bubble_text(const PlanSummary& plan);

/// "7,141"
std::string with_separators(double number);

}  // namespace shardcheck
