#include <cmath>
#include <nlohmann/json.hpp>

#include "checker/plan/rank_classes.hpp"
#include "checker/report/report.hpp"

namespace shardcheck {
namespace {

using Json = nlohmann::json;

constexpr int report_version = 1;

Json number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

Json whole_bytes(double bytes) { return bytes < 0x1p63 ? Json(std::llround(bytes)) : Json(bytes); }

Json or_null(const std::string& word) { return word.empty() ? Json() : Json(word); }

void add_location(Json& entry, const Location& location) {
  entry["file"] = location ? Json(location.file->path) : Json();
  entry["line"] = location ? Json(location.line()) : Json();
  entry["column"] = location ? Json(location.column()) : Json();
}

Json finding_json(const Finding& finding) {
  constexpr std::array remedies{"exclude-hosts", "change-code", "resubmit", "investigate"};
  Json entry{{"kind", to_string(finding.kind)},
             {"cause", cause_of(finding)},
             {"tensor", or_null(to_string(finding.tensor))},
             {"step", finding.step ? Json(*finding.step) : Json()},
             {"axis", or_null(finding.axis)},
             {"factor", finding.factor ? number(*finding.factor) : Json()},
             {"ranks", finding.ranks.empty() ? Json() : Json(finding.ranks)},
             {"message", finding.message()},
             {"fix", or_null(finding.fix)},
             {"consequences", finding.consequences}};
  if (finding.remedy) {
    entry["hosts"] = finding.hosts;
    entry["action"] = remedies.at(size_t(*finding.remedy));
  }
  add_location(entry, finding.location);
  return entry;
}

Json tensor_json(const TensorSummary& tensor, const Result& result) {
  const Mesh& mesh = result.mesh;
  const Margin* margin = result.values.find(tensor.id);
  Json placement = Json::object();
  for (int axis = 0; tensor.has_placement && axis < mesh.axis_count(); ++axis)
    placement[mesh.name(axis)] = describe_axis(tensor.placement, axis);
  return {{"shape", tensor.type.shape},
          {"dtype", to_string(tensor.type.dtype)},
          {"placement", std::move(placement)},
          {"error", margin ? number(margin->error) : Json()},
          {"bound", margin ? number(margin->bound) : Json()}};
}

Json op_json(const ListedOp& op, const Result& result) {
  const Origin& origin = result.plan.origins[op.origin];
  Json entry = Json::object();
  entry["op"] = op.name(result.plan.origins);
  entry["phase"] = to_string(origin.phase);
  entry["for"] = origin.serves;
  if (!op.call) return entry;
  Json& axes = entry["axes"] = Json::array();
  for (const int axis : op.axes) axes.push_back(result.mesh.name(axis));
  entry["bytes"] = op.bytes;
  entry["written"] = op.written;
  entry["stream"] = op.stream;
  entry["reason"] = or_null(op.reason);
  return entry;
}

Json parts_json(const MemoryParts& parts) {
  return {{"params", whole_bytes(parts.params)},
          {"grads", whole_bytes(parts.grads)},
          {"optimizer", whole_bytes(parts.optimizer)},
          {"activations", whole_bytes(parts.activations)}};
}

Json estimate_json(const Estimate& estimate, const Mesh& mesh) {
  return {{"gpu", or_null(estimate.gpu)},
          {"memory", whole_bytes(estimate.memory)},
          {"memory_limit", whole_bytes(estimate.memory_limit)},
          {"fits", estimate.fits()},
          {"step_seconds", estimate.step_seconds},
          {"tokens_per_second", estimate.tokens_per_second()},
          {"tokens_per_second_per_rank", estimate.tokens_per_second() / mesh.rank_count()},
          {"mfu", estimate.mfu},
          {"bubble", estimate.bubble()},
          {"seconds",
           {{"compute", estimate.spent.compute},
            {"launches", estimate.spent.launches},
            {"traffic", estimate.spent.traffic},
            {"bubble", estimate.spent.bubble}}}};
}

Json program_json(const ProgramSummary& program, const Result& result) {
  const Memory& memory = program.memory;
  Json entry{{"ranks", program.ranks},
             {"name", class_name(program.ranks, result.mesh)},
             {"bytes_sent", whole_bytes(program.bytes_sent)},
             {"bytes_sent_by_axes", Json::object()},
             {"memory", parts_json(memory)},
             {"at_peak", parts_json(memory.at_peak)}};
  entry["memory"]["peak"] = whole_bytes(memory.peak);
  for (const auto& [axes, bytes] : program.bytes_sent_by_axes)
    entry["bytes_sent_by_axes"][axes] = whole_bytes(bytes);
  Json& largest = entry["at_peak"]["largest"] = Json::array();
  for (const TensorGroup& group : memory.largest) {
    largest.push_back(
        {{"name", group.name}, {"count", group.count}, {"bytes", whole_bytes(group.bytes)}});
  }
  Json& ops = entry["ops"] = Json::array();
  for (const ListedOp& op : program.ops) ops.push_back(op_json(op, result));
  return entry;
}

Json setting_json(const std::string& written) {
  Json parsed = Json::parse(written, nullptr, false);
  return parsed.is_discarded() ? Json(written) : parsed;
}

Json result_json(const Result& result) {
  Json entry{{"spec", result.spec},
             {"set", Json::object()},
             {"backend", result.backend},
             {"status", to_string(result.verdict.status)},
             {"mesh", Json::array()},
             {"findings", Json::array()},
             {"warnings", Json::array()},
             {"notes", result.verdict.notes},
             {"tensors", Json::object()},
             {"groups", Json::object()},
             {"communicators",
              {{"total", result.plan.communicators},
               {"most_on_a_rank", result.plan.most_communicators_on_a_rank}}},
             {"programs", Json::array()},
             {"pipeline", nullptr},
             {"estimate", nullptr},
             {"error", nullptr},
             {"parameters", result.plan.parameters},
             {"runtime",
              {{"streams", result.plan.streams}, {"sync_batch_norm", result.plan.sync_batch_norm}}},
             {"seconds",
              {{"reference", result.seconds.reference},
               {"mesh", result.seconds.mesh},
               {"compare", result.seconds.compare},
               {"total", result.seconds.total}}}};
  if (result.verdict.is_refused) entry["refused"] = true;
  for (const auto& [key, value] : result.settings) entry["set"][key] = setting_json(value);
  for (int axis = 0; axis < result.mesh.axis_count(); ++axis) {
    entry["mesh"].push_back(Json::array({result.mesh.name(axis), result.mesh.size(axis)}));
    entry["groups"][result.mesh.name(axis)] = result.mesh.groups({axis});
  }
  for (const Finding& finding : result.verdict.findings)
    entry["findings"].push_back(finding_json(finding));
  for (const Finding& warning : result.verdict.warnings)
    entry["warnings"].push_back(finding_json(warning));
  for (const TensorSummary& tensor : result.plan.tensors)
    entry["tensors"][to_string(tensor.id)] = tensor_json(tensor, result);
  for (const ProgramSummary& program : result.plan.programs)
    entry["programs"].push_back(program_json(program, result));
  if (const auto& pipeline = result.plan.pipeline) {
    entry["pipeline"] = {{"axis", pipeline->axis},     {"schedule", pipeline->schedule},
                         {"chunks", pipeline->chunks}, {"microbatches", pipeline->microbatches},
                         {"bubble", pipeline->bubble}, {"in_flight", pipeline->in_flight}};
  }
  if (result.plan.estimate) entry["estimate"] = estimate_json(*result.plan.estimate, result.mesh);
  if (result.verdict.error) {
    entry["error"] = {{"message", result.verdict.error->what()},
                      {"hint", or_null(result.verdict.error->hint)}};
    if (result.verdict.stopped_rank) entry["error"]["rank"] = *result.verdict.stopped_rank;
    add_location(entry["error"], result.verdict.error->location);
  }
  return entry;
}

// Keys are written in the order of the alphabet. A user may have indented the file since.
bool is_json_report(const std::string& path) {
  std::string start = start_of_file(path, 256);
  std::erase_if(start, [](char letter) { return uint8_t(letter) <= ' '; });
  return start.starts_with(R"({"results":[{"backend":)");
}

}  // namespace

const OutputFormat json_report_format{"a JSON report", is_json_report};

// The tree of a large plan takes ten times the bytes of its text, so only one is held at a time.
std::string json_report(const std::vector<Result>& results) {
  std::vector<std::string> entries;
  for (const Result& result : results)
    entries.push_back(result_json(result).dump(-1, ' ', false, Json::error_handler_t::replace));
  return text(R"({{"results":[{}],"status":"{}","version":{}}})", join(entries, ","),
              overall_status(results), report_version) +
         "\n";
}

}  // namespace shardcheck
