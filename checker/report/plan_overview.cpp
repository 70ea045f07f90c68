#include "checker/report/plan_overview.hpp"

#include <algorithm>

#include "checker/plan/rank_classes.hpp"

namespace shardcheck {
namespace {

std::string memory_sentence(const PlanSummary& plan, const std::string& ranks) {
  const std::string live = byte_size(plan.fullest_program().memory.peak);
  const std::optional<double> limit = memory_limit(plan);
  if (!limit) return text("the worst peak is {} of live tensors, on {}", live, ranks);
  const char* verdict = *fits_memory(plan) ? "fits" : "does not fit";
  if (!plan.estimate) {
    return text("{}: the worst peak is {} of live tensors, on {}, and the limit is {}", verdict,
                live, ranks, byte_size(*limit));
  }
  return text("{}: the worst device needs {} of {}{}, for {} of live tensors", verdict,
              byte_size(plan.estimate->memory), byte_size(*limit),
              plan.estimate->gpu.empty() ? "" : text(" ({})", plan.estimate->gpu), live);
}

std::string speed_sentence(const Result& result) {
  const std::optional<Estimate>& estimate = result.plan.estimate;
  if (!estimate && !result.verdict.findings.empty()) return "the time of a step is not estimated";
  if (!estimate) return "for the time of a step, add a line such as `hardware: h100`";
  const double rate = estimate->tokens_per_second();
  return text("a step takes about {}: {} tokens/s, {} for each rank, MFU {:.1f}%",
              duration(estimate->step_seconds), with_separators(rate),
              with_separators(rate / result.mesh.rank_count()), 100 * estimate->mfu);
}

std::vector<Portion> portions_of(const Estimate& estimate) {
  const TimeSpent& spent = estimate.spent;
  std::vector<Portion> portions{{"compute", spent.compute}};
  const auto add = [&](std::string name, double seconds) {
    if (seconds > negligible_share * estimate.step_seconds)
      portions.push_back({std::move(name), seconds});
  };
  for (const auto& [axes, seconds] : spent.traffic) add("exposed traffic on " + axes, seconds);
  add("bubble", spent.bubble);
  add("waiting for launches", spent.launches);
  return portions;
}

}  // namespace

double memory_needed(const PlanSummary& plan) {
  return plan.estimate ? plan.estimate->memory : plan.fullest_program().memory.peak;
}

std::optional<double> memory_limit(const PlanSummary& plan) {
  return plan.estimate ? plan.estimate->memory_limit : plan.max_memory;
}

std::optional<bool> fits_memory(const PlanSummary& plan) {
  const std::optional<double> limit = memory_limit(plan);
  return limit ? std::optional(memory_needed(plan) <= *limit) : std::nullopt;
}

std::string to_string(const MemoryParts& parts) {
  return text("params {}, gradients {}, optimizer {}, activations {}", byte_size(parts.params),
              byte_size(parts.grads), byte_size(parts.optimizer), byte_size(parts.activations));
}

std::string bubble_text(const PlanSummary& plan) {
  if (plan.estimate) return text("{:.1f}% of the busy time", 100 * plan.estimate->bubble());
  return text("{:.1f}% of the busy time, assuming equal chunks: `hardware` gives the true one",
              100 * plan.pipeline.value().bubble);
}

std::string with_separators(double number) {
  if (number < 100) return text("{:.3g}", number);
  std::string digits = text("{:.0f}", number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

PlanOverview overview_of(const Result& result) {
  const PlanSummary& plan = result.plan;
  const ProgramSummary& fullest = plan.fullest_program();
  const std::string ranks = class_name(fullest.ranks, result.mesh);
  PlanOverview overview{.fits = fits_memory(plan),
                        .memory = memory_sentence(plan, ranks),
                        .speed = speed_sentence(result),
                        .peak = text("at the peak on {}: {}", ranks, fullest.memory.at_peak)};
  if (plan.estimate) overview.time = portions_of(*plan.estimate);
  for (const TensorGroup& group : fullest.memory.largest)
    overview.held.push_back({text("{} x {}", group.count, group.name), group.bytes});
  return overview;
}

}  // namespace shardcheck
