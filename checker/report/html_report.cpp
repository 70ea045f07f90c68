// The page is fixed text from html/. All that comes from a spec is JSON, which the page's scripts
// only ever show as text.
#include <map>
#include <nlohmann/json.hpp>

#include "checker/plan/rank_classes.hpp"
#include "checker/report/report.hpp"
#include "checker/result/evidence.hpp"

namespace shardcheck {

std::map<std::string_view, std::string_view> embedded_page();

namespace {

using Json = nlohmann::json;

Json evidence_json(const Finding& finding) {
  Json entry = Json::object();
  entry["tensor"] = to_string(finding.tensor);
  entry["ranks"] = finding.ranks;
  if (!finding.evidence) return entry;
  if (const HeatMap& heat = finding.evidence->heat; !heat.errors.empty()) {
    entry["heat"] = {{"shape", heat.shape},
                     {"rows", heat.rows},
                     {"columns", heat.columns},
                     {"errors", heat.errors},
                     {"bound", heat.bound}};
  }
  for (const DrawnWait& wait : finding.evidence->waits)
    entry["waits"].push_back({{"ranks", wait.ranks}, {"call", wait.call}});
  return entry;
}

Json drawn_tensor(const TensorSummary& tensor, const Result& result) {
  const Margin* margin = result.values.find(tensor.id);
  Json cuts = Json::array();
  for (const Cuts& of_dim : tensor.placement.cuts) {
    cuts.push_back(Json::array());
    for (const Cut& cut : of_dim) cuts.back().push_back({cut.axis, cut.blocks, cut.mirrored});
  }
  return {{"name", to_string(tensor.id)},
          {"shape", tensor.type.shape},
          {"about",
           text("{}, {}", tensor.type, describe(tensor.placement, result.mesh)) +
               (margin ? text("; error {:.2g}, bound {:.2g}", margin->error, margin->bound) : "")},
          {"cuts", std::move(cuts)},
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
        {{"name", rank_ranges(program.ranks)},
         {"about", text("sends {}, peak memory {}", byte_size(program.bytes_sent),
                        byte_size(program.memory.peak))},
         {"ops", listed},
         {"memory", std::vector<int64_t>(program.bytes_held.begin(), program.bytes_held.end())}});
  }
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
  if (const auto& pipeline = result.plan.pipeline) {
    Json passes = Json::array();
    for (const TimedPass& pass : pipeline->passes)
      passes.push_back(
          {pass.stage, pass.start, pass.length, pass.backward, pass.microbatch, pass.chunk});
    entry["pipeline"] = {{"axis", pipeline->axis},
                         {"about", text("{}; the bubble is {:.1f}% of the busy time",
                                        pipeline->schedule, 100 * pipeline->bubble)},
                         {"passes", std::move(passes)}};
  }
  return entry;
}

bool is_html_report(const std::string& path) {
  return start_of_file(path, 1024).find("<title>shardcheck</title>") != std::string::npos;
}

}  // namespace

const OutputFormat html_report_format{"an HTML report", is_html_report};

std::string html_report(const std::vector<Result>& results) {
  Json data{{"summary", summary_text(results)}, {"results", Json::array()}};
  for (const Result& result : results) data["results"].push_back(drawn_result(result));
  std::string in_script;
  for (const char letter : data.dump(-1, ' ', false, Json::error_handler_t::replace))
    letter == '<' ? in_script += "\\u003c" : in_script += letter;
  const auto files = embedded_page();
  return text(files.at("page.html"), files.at("page.css"), in_script, files.at("drawing.js"),
              files.at("findings.js"), files.at("mesh.js"), files.at("timeline.js"),
              files.at("page.js"));
}

}  // namespace shardcheck
