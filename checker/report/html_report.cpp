// The page is fixed text from html/. All that comes from a spec is JSON, which the page's scripts
// only ever show as text.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "checker/plan/rank_classes.hpp"
#include "checker/report/plan_overview.hpp"
#include "checker/report/plan_table.hpp"
#include "checker/report/report.hpp"
#include "checker/result/evidence.hpp"

namespace shardcheck {

std::map<std::string_view, std::string_view> embedded_page();

namespace {

using Json = nlohmann::json;

Json cuts_json(const std::vector<Cuts>& of_dims) {
  Json cuts = Json::array();
  for (const Cuts& of_dim : of_dims) {
    cuts.push_back(Json::array());
    for (const Cut& cut : of_dim) cuts.back().push_back({cut.axis, cut.blocks, cut.mirrored});
  }
  return cuts;
}

// A box for each of the first few hosts of `ranks`, those with a rank at fault first.
Json hosts_json(const std::vector<int>& ranks, const Finding& finding) {
  constexpr size_t most_hosts = 6;
  const std::map<int, std::string>& hosts = finding.evidence->host_of_rank;
  std::map<std::pair<bool, std::string>, std::vector<int>> by_host;
  for (const int rank : ranks) {
    const bool is_blamed = std::ranges::binary_search(finding.ranks, rank);
    insert_sorted(by_host[{!is_blamed, hosts.contains(rank) ? hosts.at(rank) : ""}], rank);
  }
  Json boxes = Json::array();
  std::vector<int> rest;
  for (const auto& [key, own] : by_host) {
    if (boxes.size() < most_hosts) {
      boxes.push_back(
          {{"host", printable(key.second)}, {"ranks", rank_ranges(own)}, {"blamed", !key.first}});
    } else {
      rest.insert(rest.end(), own.begin(), own.end());
    }
  }
  if (!rest.empty()) {
    boxes.push_back({{"host", counted(int64_t(by_host.size() - most_hosts), "more host")},
                     {"ranks", counted(std::ssize(rest), "rank")},
                     {"blamed", false}});
  }
  return boxes;
}

// The waits for a rank at fault come first.
void add_job_waits(const Finding& finding, Json& entry) {
  constexpr size_t most_waits = 12;
  std::vector<JobWait> waits = finding.evidence->job_waits;
  std::ranges::stable_sort(waits, {}, [&](const JobWait& wait) {
    return std::ranges::none_of(
        wait.awaited, [&](int rank) { return std::ranges::binary_search(finding.ranks, rank); });
  });
  for (size_t i = 0; i < std::min(waits.size(), most_waits); ++i) {
    entry["jobWaits"].push_back({{"waiters", hosts_json(waits[i].waiters, finding)},
                                 {"call", printable(waits[i].call)},
                                 {"awaited", hosts_json(waits[i].awaited, finding)}});
  }
  if (waits.size() > most_waits) entry["moreWaits"] = waits.size() - most_waits;
}

Json evidence_json(const Finding& finding) {
  Json entry = Json::object();
  entry["tensor"] = to_string(finding.tensor);
  entry["ranks"] = finding.ranks;
  if (!finding.evidence) return entry;
  if (const HeatMap& heat = finding.evidence->heat; !heat.errors.empty()) {
    entry["heat"] = {{"shape", heat.shape},     {"rows", heat.rows},
                     {"columns", heat.columns}, {"errors", heat.errors},
                     {"bound", heat.bound},     {"cuts", cuts_json(heat.cuts)}};
  }
  for (const DrawnWait& wait : finding.evidence->waits)
    entry["waits"].push_back({{"ranks", wait.ranks}, {"call", wait.call}});
  add_job_waits(finding, entry);
  return entry;
}

Json drawn_tensor(const TensorSummary& tensor, const Result& result) {
  const Margin* margin = result.values.find(tensor.id);
  return {{"name", to_string(tensor.id)},
          {"shape", tensor.type.shape},
          {"about",
           text("{}, {}", tensor.type, describe(tensor.placement, result.mesh)) +
               (margin ? text("; error {:.2g}, bound {:.2g}", margin->error, margin->bound) : "")},
          {"cuts", cuts_json(tensor.placement.cuts)},
          {"stages", tensor.stages}};
}

// Each distinct op is stored once in `ops`, and programs list their numbers.
void add_programs(const Result& result, Json& entry) {
  std::map<std::tuple<int, std::optional<Collective>, Axes, int64_t, const char*>, size_t> numbers;
  Json& ops = entry["ops"] = Json::array();
  Json& programs = entry["programs"] = Json::array();
  for (const ProgramSummary& program : result.plan.programs) {
    std::vector<size_t> listed;
    for (const ListedOp& op : program.ops) {
      const auto [number, is_new] =
          numbers.try_emplace({op.origin, op.call, op.axes, op.bytes, op.reason}, numbers.size());
      listed.push_back(number->second);
      if (!is_new) continue;
      const Origin& origin = result.plan.origins[op.origin];
      ops.push_back({op.call ? "call" : to_string(origin.phase),
                     text("{} for {}", op_label(op, result), origin.serves) +
                         (op.call ? text(", {}, {}; {}", to_string(origin.phase),
                                         byte_size(double(op.bytes)), cause_of(op))
                                  : "")});
    }
    programs.push_back(
        {{"name", class_name(program.ranks, result.mesh)},
         {"peak", program.memory.peak},
         {"about", text("sends {}, peak memory {}", byte_size(program.bytes_sent),
                        byte_size(program.memory.peak))},
         {"ops", listed},
         {"memory", std::vector<int64_t>(program.bytes_held.begin(), program.bytes_held.end())}});
  }
}

Json overview_json(const PlanOverview& overview) {
  const auto bars = [](const std::vector<Portion>& portions) {
    Json pairs = Json::array();
    for (const auto& [name, amount] : portions) pairs.push_back({name, amount});
    return pairs;
  };
  return {{"fits", overview.fits ? Json(*overview.fits) : Json()},
          {"memory", overview.memory},
          {"speed", overview.speed},
          {"peak", overview.peak},
          {"time", bars(overview.time)},
          {"held", bars(overview.held)}};
}

std::string pipeline_title(const PlanSummary& plan) {
  return text("Pipeline: {}; the bubble is {}", plan.pipeline->schedule, bubble_text(plan));
}

// In both schedules, a pass is [lane, start, length, phase, microbatch], and perhaps its chunk.
Json ideal_schedule(const PlanSummary& plan) {
  constexpr std::array phases{"forward", "backward", "backward", "weights' gradient"};
  Json schedule = Json::object({{"title", pipeline_title(plan)}});
  for (size_t stage = 0; stage < plan.pipeline->in_flight.size(); ++stage)
    schedule["lanes"].push_back(text("{}={}", plan.pipeline->axis, stage));
  for (const TimedPass& pass : plan.pipeline->passes) {
    schedule["passes"].push_back({pass.stage, pass.start, pass.length, phases.at(size_t(pass.kind)),
                                  pass.microbatch, pass.chunk});
  }
  return schedule;
}

// Kernels and blocking calls that follow each other in one phase and microbatch are drawn as one.
Json timed_schedule(const Result& result) {
  const PlanSummary& plan = result.plan;
  const bool has_stages = plan.pipeline && plan.pipeline->in_flight.size() > 1;
  Json schedule{{"title", has_stages ? pipeline_title(plan) : "One training step"},
                {"seconds", plan.estimate->step_seconds},
                {"passes", Json::array()}};
  for (const Track& track : plan.estimate->tracks) {
    const size_t lane = schedule["lanes"].size();
    schedule["lanes"].push_back(class_name(track.ranks, result.mesh));
    std::optional<std::pair<Phase, int>> open;
    double start = 0;
    double end = 0;
    const auto close = [&] {
      if (open)
        schedule["passes"].push_back(
            {lane, start, end - start, to_string(open->first), open->second});
      open.reset();
    };
    for (const Span& span : track.spans) {
      if (span.stream != 0) continue;
      const std::pair pass(plan.origins[span.origin].phase, span.microbatch);
      if (span.kind == Span::Kind::bubble || open != pass) close();
      if (span.kind == Span::Kind::bubble) continue;
      if (!std::exchange(open, pass)) start = span.start;
      end = span.start + span.seconds;
    }
    close();
  }
  return schedule;
}

Json drawn_result(const Result& result) {
  Json entry{{"title", printable(title_of(result))},
             {"status", to_string(result.verdict.status)},
             {"words", printable(verdict_text(result))},
             {"axes", result.mesh.names()},
             {"sizes", Json::array()},
             {"findings", Json::array()},
             {"tensors", Json::array()}};
  for (int axis = 0; axis < result.mesh.axis_count(); ++axis)
    entry["sizes"].push_back(result.mesh.size(axis));
  for (size_t i = 0; i < std::min(result.verdict.findings.size(), most_listed_findings); ++i)
    entry["findings"].push_back(evidence_json(result.verdict.findings[i]));
  for (const TensorSummary& tensor : result.plan.tensors) {
    if (tensor.has_placement) entry["tensors"].push_back(drawn_tensor(tensor, result));
  }
  add_programs(result, entry);
  if (result.plan.programs.empty()) return entry;
  entry["overview"] = overview_json(overview_of(result));
  if (result.plan.pipeline) entry["stageAxis"] = result.mesh.axis_named(result.plan.pipeline->axis);
  if (result.plan.estimate) {
    entry["schedule"] = timed_schedule(result);
  } else if (result.plan.pipeline) {
    entry["schedule"] = ideal_schedule(result.plan);
  }
  return entry;
}

Json drawn_table(const PlanTable& table, const std::vector<Result>& results) {
  Json entry{{"spec", table.spec}, {"rows", table.rows}, {"plans", Json::array()}};
  for (const size_t number : table.results) {
    const PlanSummary& plan = results[number].plan;
    Json drawn{{"result", number},
               {"memory", memory_needed(plan)},
               {"fits", fits_memory(plan).value_or(true)}};
    if (plan.estimate) drawn["seconds"] = plan.estimate->step_seconds;
    if (const std::optional<double> limit = memory_limit(plan)) drawn["limit"] = *limit;
    entry["plans"].push_back(std::move(drawn));
  }
  return entry;
}

bool is_html_report(const std::string& path) {
  return start_of_file(path, 1024).find("<title>shardcheck</title>") != std::string::npos;
}

}  // namespace

const OutputFormat html_report_format{"an HTML report", is_html_report};

std::string html_report(const std::vector<Result>& results) {
  Json data{
      {"summary", summary_text(results)}, {"results", Json::array()}, {"tables", Json::array()}};
  for (const Result& result : results) data["results"].push_back(drawn_result(result));
  for (const PlanTable& table : plan_tables(results))
    data["tables"].push_back(drawn_table(table, results));
  std::string in_script;
  for (const char letter : data.dump(-1, ' ', false, Json::error_handler_t::replace))
    letter == '<' ? in_script += "\\u003c" : in_script += letter;
  const auto files = embedded_page();
  std::string scripts;
  for (const char* name : {"drawing.js", "mesh.js", "findings.js", "overview.js", "plans.js",
                           "timeline.js", "page.js"})
    scripts += files.at(name);
  return text(files.at("page.html"), files.at("page.css"), in_script, scripts);
}

}  // namespace shardcheck
