#include "checker/report/plan_table.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "checker/report/plan_overview.hpp"

namespace shardcheck {
namespace {

std::string setting_of(const Result& result, const std::string& key) {
  const auto last = std::find_if(result.settings.rbegin(), result.settings.rend(),
                                 [&](const auto& setting) { return setting.first == key; });
  return last == result.settings.rend() ? "" : last->second;
}

// Those that tell the plans apart, each after the key that it follows in some plan.
std::vector<std::string> varied_keys(const std::vector<const Result*>& plans) {
  std::vector<std::string> keys;
  for (const Result* plan : plans) {
    auto next = keys.begin();
    for (const auto& [key, value] : plan->settings) {
      const auto known = std::ranges::find(keys, key);
      next = std::next(known == keys.end() ? keys.insert(next, key) : known);
    }
  }
  std::erase_if(keys, [&](const std::string& key) {
    return std::ranges::all_of(plans, [&](const Result* plan) {
      return setting_of(*plan, key) == setting_of(*plans[0], key);
    });
  });
  return keys;
}

// `mesh.tp` is headed `tp`, unless another key ends so too.
std::string heading_of(const std::string& key, const std::vector<std::string>& keys) {
  const auto ending = [](const std::string& of) { return of.substr(of.rfind('.') + 1); };
  return std::ranges::count(keys, ending(key), ending) == 1 ? ending(key) : key;
}

// On each axis, of the rank that sends most on it.
std::string sent_by_axes(const PlanSummary& plan) {
  std::map<std::string, double> most;
  for (const ProgramSummary& program : plan.programs) {
    for (const auto& [axes, bytes] : program.bytes_sent_by_axes)
      most[axes] = std::max(most[axes], bytes);
  }
  std::vector<std::string> parts;
  double all = 0;
  for (const auto& [axes, bytes] : most) all += bytes;
  for (const auto& [axes, bytes] : most) {
    if (bytes > negligible_share * all) parts.push_back(text("{} {}", axes, byte_size(bytes)));
  }
  return join(parts, ", ");
}

std::vector<std::string> figures_of(const Result& result, bool with_time) {
  const std::optional<bool> fits = fits_memory(result.plan);
  std::vector<std::string> cells{byte_size(memory_needed(result.plan)),
                                 fits ? (*fits ? "yes" : "no") : ""};
  if (const std::optional<Estimate>& estimate = result.plan.estimate) {
    cells.insert(cells.end(),
                 {duration(estimate->step_seconds),
                  with_separators(estimate->tokens_per_second() / result.mesh.rank_count()),
                  text("{:.1f}%", 100 * estimate->mfu)});
  } else if (with_time) {
    cells.resize(cells.size() + 3);
  }
  cells.push_back(sent_by_axes(result.plan));
  return cells;
}

Rows rows_of(const std::vector<const Result*>& plans) {
  const std::vector<std::string> keys = varied_keys(plans);
  const bool with_time = plans[0]->plan.estimate.has_value();
  Rows rows{{"#"}};
  for (const std::string& key : keys) rows[0].push_back(heading_of(key, keys));
  rows[0].insert(rows[0].end(), {"memory", "fits"});
  if (with_time) rows[0].insert(rows[0].end(), {"step", "tokens/s/rank", "MFU"});
  rows[0].emplace_back("a rank sends");
  for (const Result* plan : plans) {
    std::vector<std::string> row{std::to_string(rows.size())};
    for (const std::string& key : keys) row.push_back(setting_of(*plan, key));
    std::ranges::move(figures_of(*plan, with_time), std::back_inserter(row));
    if (status_of(*plan) != Status::pass) row.push_back(text("({})", status_of(*plan)));
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace

std::vector<PlanTable> plan_tables(const std::vector<Result>& results) {
  std::map<std::string, std::vector<size_t>> of_spec;
  for (size_t number = 0; number < results.size(); ++number) {
    if (!results[number].plan.programs.empty()) of_spec[results[number].spec].push_back(number);
  }
  std::vector<PlanTable> tables;
  for (auto& [spec, numbers] : of_spec) {
    if (numbers.size() < 2) continue;
    std::ranges::stable_sort(numbers, {}, [&](size_t number) {
      const PlanSummary& plan = results[number].plan;
      return std::pair(plan.estimate ? plan.estimate->step_seconds : HUGE_VAL, memory_needed(plan));
    });
    std::vector<const Result*> plans;
    for (const size_t number : numbers) plans.push_back(&results[number]);
    tables.push_back({spec, numbers, rows_of(plans)});
  }
  return tables;
}

Result reduced_to_row(const Result& result) {
  Result row{.spec = result.spec,
             .settings = result.settings,
             .mesh = result.mesh,
             .verdict = {.status = status_of(result), .is_refused = result.verdict.is_refused},
             .plan = {.estimate = result.plan.estimate, .max_memory = result.plan.max_memory}};
  if (row.plan.estimate) row.plan.estimate->tracks = std::vector<Track>();
  for (const ProgramSummary& program : result.plan.programs) {
    row.plan.programs.push_back({.ranks = {},
                                 .ops = {},
                                 .bytes_sent_by_axes = program.bytes_sent_by_axes,
                                 .memory = program.memory});
  }
  return row;
}

}  // namespace shardcheck
