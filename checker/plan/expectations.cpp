#include "checker/plan/expectations.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace shardcheck {
namespace {

// How one program falls short of an expectation. It has no words if it meets it.
struct Shortfall {
  std::string words = {};
  std::vector<std::string> details = {};
};

class PlanChecker {
 public:
  explicit PlanChecker(const Result& result) : result_(result) {}

  std::vector<Finding> findings;

  void check(const ExpectedOps& expected) {
    for (const OpPattern& pattern : expected.patterns) check_names_something(pattern);
    for_each_program(expected.ranks, expected.location, [&](const ProgramSummary& program) {
      std::vector<const ListedOp*> ops;
      for (const ListedOp& op : program.ops) {
        if (op.call || !expected.communication_only) ops.push_back(&op);
      }
      return Shortfall{first_unmet_pattern(expected.patterns, ops)};
    });
  }

  void check(const ExpectedCount& expected) {
    check_names_something(expected.pattern);
    for_each_program(
        expected.ranks, expected.pattern.location, [&](const ProgramSummary& program) -> Shortfall {
          std::map<std::string, int> by_step;
          int64_t count = 0;
          for (const ListedOp& op : program.ops) {
            if (!fits(expected.pattern, op)) continue;
            ++count;
            ++by_step[result_.plan.origins[op.origin].serves];
          }
          if (count >= expected.least && count <= expected.most) return {};
          const std::string wanted =
              expected.least == expected.most ? text("not {}", expected.least)
              : count < expected.least        ? text("fewer than {}", expected.least)
                                              : text("more than {}", expected.most);
          return {
              text("{} occurs {}, {}", expected.pattern.written, counted(count, "time"), wanted),
              served_steps(by_step)};
        });
  }

  void check(const PlacementRule& rule) {
    bool any = false;
    for (const TensorSummary& tensor : result_.plan.tensors) {
      const std::string name = to_string(tensor.id);
      // A pattern that is not about gradients must not reach them through `**`.
      if (!matches(rule.pattern, name) || parse_tensor_id(rule.pattern).role != tensor.id.role)
        continue;
      any = true;
      PlacementRequest request =
          request_for({rule}, {name}, tensor.type.ndim(), result_.mesh).value();
      const Axes grouped = std::exchange(request.grouped, {});
      Placement wanted = request.over(tensor.placement, tensor.type.shape, result_.mesh);
      for (const int axis : grouped) {
        if (describe_axis(wanted, axis) == "grouped") continue;
        wanted.replicate(axis);
        wanted.cuts[0].push_back({.axis = axis, .by_expert = true});
      }
      if (wanted == tensor.placement) continue;
      findings.push_back({.kind = FindingKind::sequence,
                          .headline = text("{} is placed {}, not {}", tensor.id,
                                           describe(tensor.placement, result_.mesh),
                                           describe(wanted, result_.mesh)),
                          .location = rule.location,
                          .tensor = tensor.id});
      return;
    }
    if (!any) throw InputError(rule.location, text("`{}` matches no tensor", rule.pattern));
  }

  void check_setting(const char* name, const Limit& expected, double actual) {
    if (actual == expected.value) return;
    findings.push_back({FindingKind::sequence,
                        text("runtime.{} is {}, not {}", name, actual, expected.value),
                        expected.location});
  }

  void check_step_time(const Limit& limit, double seconds) {
    if (seconds <= limit.value) return;
    findings.push_back({FindingKind::budget,
                        text("a step is estimated to take {}, over the limit of {}",
                             duration(seconds), duration(limit.value)),
                        limit.location});
  }

  template <class Measure>
  void check_budget(const char* what, const Limit& limit, const Measure& measure) {
    Finding finding{FindingKind::budget, "", limit.location};
    double worst = 0;
    for (const ProgramSummary& program : result_.plan.programs) {
      worst = std::max(worst, measure(program));
      if (measure(program) > limit.value)
        finding.ranks.insert(finding.ranks.end(), program.ranks.begin(), program.ranks.end());
    }
    if (finding.ranks.empty()) return;
    std::ranges::sort(finding.ranks);
    finding.headline =
        text("{} is {} ({:.0f} bytes), over the limit of {}, on {}", what, byte_size(worst), worst,
             byte_size(limit.value), rank_ranges(finding.ranks));
    findings.push_back(std::move(finding));
  }

 private:
  bool fits(const OpPattern& pattern, const ListedOp& op) const {
    const Origin& origin = result_.plan.origins[op.origin];
    return op.name(result_.plan.origins) == pattern.op &&
           (!pattern.axes || long_only(*pattern.axes) == long_only(op.axes)) &&
           (!pattern.phase || pattern.phase == origin.phase) &&
           (pattern.serves.empty() || matches(pattern.serves, origin.serves));
  }

  // Nothing is inserted on an axis of size 1, so dp+tp with one tp rank is dp.
  Axes long_only(const Axes& axes) const {
    Axes kept = axes;
    std::erase_if(kept, [&](int axis) { return result_.mesh.size(axis) == 1; });
    return kept.empty() ? axes : kept;
  }

  // A misspelt step would be counted zero times, and pass.
  void check_names_something(const OpPattern& pattern) const {
    const auto is_named = [&](const Origin& origin) {
      return matches(pattern.serves, origin.serves);
    };
    if (pattern.serves.empty() || std::ranges::any_of(result_.plan.origins, is_named)) return;
    throw InputError(pattern.location, text("`{}` matches no step or param", pattern.serves));
  }

  static std::vector<std::string> served_steps(const std::map<std::string, int>& by_step) {
    constexpr size_t most_shown = 8;
    std::vector<std::string> parts;
    for (const auto& [step, count] : by_step) {
      if (parts.size() == most_shown) {
        parts.emplace_back("...");
        break;
      }
      parts.push_back(count == 1 ? step : text("{} ({} times)", step, count));
    }
    if (parts.empty()) return {};
    return {"It is for " + join(parts, ", ") + "."};
  }

  // As a glob is matched: after a failure, the last `...` takes one more op.
  std::string first_unmet_pattern(const std::vector<OpPattern>& patterns,
                                  const std::vector<const ListedOp*>& ops) const {
    std::pair<size_t, size_t> at{0, 0};
    std::pair<size_t, size_t> furthest = at;
    std::optional<std::pair<size_t, size_t>> retry;
    for (auto& [pattern, op] = at; pattern < patterns.size() || op < ops.size();) {
      if (pattern < patterns.size() && patterns[pattern].op.empty()) {
        retry = {++pattern, op};
      } else if (pattern < patterns.size() && op < ops.size() &&
                 fits(patterns[pattern], *ops[op])) {
        at = {pattern + 1, op + 1};
      } else if (retry && retry->second < ops.size()) {
        at = {retry->first, ++retry->second};
      } else {
        return describe_difference(patterns, ops, furthest.first, furthest.second);
      }
      if (at.first > furthest.first) furthest = at;
    }
    return "";
  }

  std::string describe_difference(const std::vector<OpPattern>& patterns,
                                  const std::vector<const ListedOp*>& ops, size_t pattern,
                                  size_t op) const {
    const std::string found = op < ops.size() ? text("{} for {}", op_label(*ops[op], result_),
                                                     result_.plan.origins[ops[op]->origin].serves)
                                              : "";
    if (pattern == patterns.size())
      return text("the ops go on after the expected ones, with {}", found);
    if (found.empty() || (pattern > 0 && patterns[pattern - 1].op.empty()))
      return text("the expected op {} never comes", patterns[pattern].written);
    return text("op {} is {}, not {}", op + 1, found, patterns[pattern].written);
  }

  // One finding, with the words for the first program that fails and the ranks of all that do.
  template <class Fault>
  void for_each_program(const RankSelector& selector, const Location& location,
                        const Fault& fault) {
    Finding finding{FindingKind::sequence, "", location};
    for (const ProgramSummary& program : result_.plan.programs) {
      std::vector<int> ranks = program.ranks;
      std::erase_if(ranks, [&](int rank) { return !selector.selects(result_.mesh, rank); });
      const Shortfall shortfall = ranks.empty() ? Shortfall{} : fault(program);
      if (shortfall.words.empty()) continue;
      if (finding.headline.empty()) {
        finding.headline = text("on {}, {}", rank_ranges(ranks), shortfall.words);
        finding.details = shortfall.details;
      }
      finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
    }
    std::ranges::sort(finding.ranks);
    if (!finding.ranks.empty()) findings.push_back(std::move(finding));
  }

  const Result& result_;
};

}  // namespace

std::vector<Finding> check_plan_expectations(const Expectations& expect, const Result& plan) {
  PlanChecker checker(plan);
  for (const ExpectedOps& ops : expect.ops) checker.check(ops);
  for (const ExpectedCount& count : expect.counts) checker.check(count);
  for (const PlacementRule& rule : expect.placements) checker.check(rule);
  for (const Limit& streams : expect.streams)
    checker.check_setting("streams", streams, plan.plan.streams);
  for (const Limit& sync : expect.sync_batch_norm)
    checker.check_setting("sync_batch_norm", sync, plan.plan.sync_batch_norm ? 1 : 0);
  for (const Limit& limit : expect.max_bytes_sent) {
    checker.check_budget("the traffic", limit,
                         [](const ProgramSummary& program) { return program.bytes_sent; });
  }
  for (const Limit& limit : expect.max_memory) {
    checker.check_budget("the peak memory", limit,
                         [](const ProgramSummary& program) { return program.memory.peak; });
  }
  for (const Limit& limit : expect.max_step_time) {
    if (plan.plan.estimate) checker.check_step_time(limit, plan.plan.estimate->step_seconds);
  }
  return std::move(checker.findings);
}

bool is_expected_failure(const ExpectedFailure& fails, const std::vector<Finding>& findings) {
  if (findings.empty()) return false;
  const Finding& cause = findings.front();
  const bool has_factor =
      !fails.factor ||
      (cause.factor && std::fabs(*cause.factor - *fails.factor) <= 1e-3 * std::fabs(*fails.factor));
  return cause.kind == fails.kind &&
         (!fails.tensor || parse_tensor_id(*fails.tensor) == cause.tensor) &&
         fails.axis.value_or(cause.axis) == cause.axis && has_factor;
}

}  // namespace shardcheck
