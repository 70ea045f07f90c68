#include "tests/traces/jobs.hpp"

#include "checker/commands/check.hpp"
#include "checker/commands/trace.hpp"
#include "tests/support/program.hpp"

namespace shardcheck::testing {

const Groups& two_by_two() {
  static const Groups groups{
      {"0", {0, 1, 2, 3}}, {"1", {0, 1}}, {"2", {2, 3}}, {"3", {0, 2}}, {"4", {1, 3}}};
  return groups;
}

std::string tp_of(int rank) { return rank < 2 ? "1" : "2"; }
std::string dp_of(int rank) { return rank % 2 == 0 ? "3" : "4"; }

std::string dump_json(int rank, const std::vector<Entry>& entries, const Groups& groups,
                      size_t dropped, bool only_active) {
  std::vector<std::string> config;
  for (const auto& [key, ranks] : groups) {
    if (!contains(ranks, rank)) continue;
    config.push_back(text(R"("{0}": {{"name": "{0}", "desc": "", "ranks": "{1}"}})",
                          key.substr(0, key.find('#')), Shape(ranks.begin(), ranks.end())));
  }
  std::vector<std::string> listed;
  for (size_t i = dropped; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    if (only_active && entry.state == "completed") continue;
    std::string more_shapes;
    std::string dtypes = text(R"("{}")", entry.dtype);
    for (const auto& [count, dtype] : entry.more_tensors) {
      more_shapes += text(", [{}]", count);
      dtypes += text(R"(, "{}")", dtype);
    }
    const auto shapes = [&](int64_t count) {
      return count == 0 ? "[]" : text("[[{}]{}]", count, more_shapes);
    };
    listed.push_back(text(
        R"({{"record_id": {0}, "time_created_ns": {0}, "process_group": ["{1}", ""], )"
        R"("collective_seq_id": {2}, "p2p_seq_id": {3}, "profiling_name": "{4}", "state": "{5}", )"
        R"("retired": {6}, "input_sizes": {7}, "output_sizes": {8}, "input_dtypes": [{9}], )"
        R"("output_dtypes": [{9}]}})",
        i, entry.group, entry.sequence, entry.transfer_sequence, entry.name,
        entry.state == "retired" ? "scheduled" : entry.state,
        entry.state == "retired" || entry.state == "completed", shapes(entry.input),
        shapes(entry.output < 0 ? entry.input : entry.output), dtypes));
  }
  return text(R"({{"version": "2.10", "pg_config": {{{}}}, "entries": [{}]}})", join(config, ", "),
              join(listed, ", "));
}

Result trace_files(const std::map<std::string, std::string>& files, const std::string& spec) {
  const ScratchFolder folder;
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const auto& [name, bytes] : files) paths.push_back(folder.write(name, bytes));
  Result result;
  try {
    std::optional<Compiled> plan;
    if (!spec.empty()) plan = compile(spec_of(spec));
    traces::diagnose_job(traces::read_sources(paths), plan ? &plan->mesh : nullptr, result);
  } catch (const std::exception&) {
    result = result_of_exception(std::move(result));
  }
  return result;
}

Result trace_dumps(const EntriesOfRank& entries, const Groups& groups, const std::string& spec) {
  std::map<std::string, std::string> files;
  for (const auto& [rank, own] : entries)
    files[text("run7_rank_{}.json", rank)] = dump_json(rank, own, groups);
  return trace_files(files, spec);
}

Result trace_log(const std::string& log, const std::string& spec) {
  return trace_files({{"job.log", log}}, spec);
}

std::string verdict_of(const Result& result) {
  if (result.verdict.status != Status::fail) return std::string(to_string(result.verdict.status));
  std::string words = to_string(result.verdict.findings.at(0).kind);
  for (const int rank : result.verdict.findings[0].ranks) words += text(" {}", rank);
  return words;
}

}  // namespace shardcheck::testing
