#include "tests/support/specs.hpp"

#include <algorithm>
#include <filesystem>

#include "checker/commands/check.hpp"
#include "checker/report/report.hpp"
#include "core/tensor/elements.hpp"
#include "sim/simulator.hpp"
#include "tests/support/program.hpp"

namespace shardcheck::testing {
namespace {

Settings settings_of(const Sets& sets) {
  Settings settings;
  for (const std::string& set : sets) settings.push_back(parse_setting(set));
  return settings;
}

Result check_text(const std::string& yaml, const Sets& sets, const CheckOptions& options) {
  try {
    return check_document(document_from_text("spec.yaml", yaml), "spec.yaml", settings_of(sets),
                          options);
  } catch (const InputError&) {
    return result_of_exception({"spec.yaml"});
  }
}

std::vector<Result> check_file(const std::string& path, const Sets& sets, bool runs) {
  EigenSimulator simulator;
  const Yaml document = load_document(source_path(path));
  std::vector<Result> results;
  for (const Settings& settings : sweep_cases(document, settings_of(sets))) {
    results.push_back(
        check_document(document, path, settings, {.simulator = simulator, .runs = runs}));
  }
  return results;
}

std::string labels(const Result& result, int rank, bool calls_only) {
  std::vector<std::string> words;
  for (const ListedOp& op : program_of(result, rank).ops) {
    if (op.call || !calls_only) words.push_back(op_label(op, result));
  }
  return join(words, " ");
}

}  // namespace

Spec spec_of(const std::string& yaml, const Sets& sets) {
  return read_spec(with_settings(document_from_text("spec.yaml", yaml), settings_of(sets)));
}

Spec spec_in(const std::string& path, const Sets& sets) {
  const Yaml document = load_document(source_path(path));
  return read_spec(with_settings(document, sweep_cases(document, settings_of(sets)).back()));
}

Result run_spec(const std::string& yaml, const Sets& sets) {
  EigenSimulator simulator;
  return check_text(yaml, sets, {simulator});
}

Result plan_spec(const std::string& yaml, const Sets& sets) {
  EigenSimulator simulator;
  return check_text(yaml, sets, {.simulator = simulator, .runs = false});
}

std::vector<Result> run_file(const std::string& path, const Sets& sets) {
  return check_file(path, sets, true);
}
std::vector<Result> plan_file(const std::string& path, const Sets& sets) {
  return check_file(path, sets, false);
}

std::vector<std::string> spec_files(const std::string& folder) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source_path(folder))) {
    if (entry.path().extension() != ".yaml" || entry.path().filename().string().starts_with('_'))
      continue;
    paths.push_back(entry.path().lexically_relative(source_path("")).string());
  }
  std::ranges::sort(paths);
  return paths;
}

TensorFile saved_tensors(const std::string& yaml, const Sets& sets, bool from_mesh) {
  const ScratchFolder folder;
  EigenSimulator simulator;
  const std::string path = folder.path("saved.safetensors");
  const Result result =
      check_text(yaml, sets, {.simulator = simulator, .save_path = path, .saves_mesh = from_mesh});
  if (result.verdict.error) throw std::runtime_error(words_of(result));
  return read_tensor_file(path);
}

std::vector<double> values_in(const TensorFile& saved, const std::string& key) {
  return values_of<double>(saved.tensors.at(key));
}

const ProgramSummary& program_of(const Result& result, int rank) {
  for (const ProgramSummary& program : result.plan.programs) {
    if (contains(program.ranks, rank)) return program;
  }
  throw std::runtime_error("no program has that rank: " + words_of(result));
}

std::string ops_of(const Result& result, int rank) { return labels(result, rank, false); }
std::string calls_of(const Result& result, int rank) { return labels(result, rank, true); }

std::string placement_of(const Result& result, const std::string& tensor) {
  const auto found =
      std::ranges::find(result.plan.tensors, parse_tensor_id(tensor), &TensorSummary::id);
  return found == result.plan.tensors.end() ? "no such tensor: " + words_of(result)
                                            : describe(found->placement, result.mesh);
}

std::string words_of(const Result& result) { return verdict_text(result); }

}  // namespace shardcheck::testing
