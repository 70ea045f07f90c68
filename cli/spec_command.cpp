#include "cli/spec_command.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "checker/check.hpp"
#include "checker/records/compare.hpp"
#include "sim/simulator.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> specs_in(const std::string& path) {
  std::error_code failure;
  if (!fs::is_directory(path, failure)) return {path};
  std::vector<std::string> specs;
  for (fs::recursive_directory_iterator entry(path, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    const fs::path& file = entry->path();
    const std::string ending = lower_case(file.extension().string());
    const bool is_spec =
        (ending == ".yaml" || ending == ".yml") && !file.filename().string().starts_with('_');
    if (is_spec && !entry->is_directory(failure)) specs.push_back(file.string());
  }
  if (failure) throw InputError(text("cannot list {}: {}", path, failure.message()));
  if (specs.empty())
    throw InputError(text("{} holds no specs", path),
                     "a spec ends in .yaml or .yml, and its name does not start with `_`");
  std::ranges::sort(specs);
  return specs;
}

std::optional<double> parse_size(const std::string& written) {
  if (written.empty()) return std::nullopt;
  char* rest = nullptr;
  const double amount = std::strtod(written.c_str(), &rest);
  const std::optional<double> unit = trimmed(rest).empty() ? 1 : byte_unit(trimmed(rest));
  if (!unit || !(amount > 0))
    throw InputError(text("--max-memory takes a size such as 8GiB, not `{}`", written));
  return amount * *unit;
}

Settings pinned_settings(const Options& options) {
  Settings pinned;
  for (const std::string& assignment : options.settings)
    pinned.push_back(parse_setting(assignment));
  return pinned;
}

}  // namespace

Result compare_arguments(const Options& options) {
  EigenSimulator simulator;
  return compare_paths(
      options.paths.at(0), options.paths.at(1),
      {simulator, pinned_settings(options), options.common_only, options.atol, options.rtol});
}

void check_specs(const Options& options, const std::function<void(Result)>& report) {
  const Settings pinned = pinned_settings(options);
  EigenSimulator simulator;
  const CheckOptions check{simulator,
                           nullptr,
                           options.command == "run",
                           parse_size(options.max_memory),
                           options.save_path,
                           options.save_from == "mesh",
                           options.record_path};
  const bool keeps_one_run = !options.save_path.empty() || !options.record_path.empty();
  const char* keeper = options.save_path.empty() ? "--record" : "--save";
  const auto reporting_errors = [&](const std::string& path, const auto& work) {
    try {
      work();
    } catch (const std::exception&) {
      report(result_of_exception({path}));
    }
  };
  std::vector<std::string> specs;
  for (const std::string& path : options.paths) {
    reporting_errors(path, [&] { std::ranges::move(specs_in(path), std::back_inserter(specs)); });
  }
  if (keeps_one_run && specs.size() > 1)
    throw InputError(text("{} takes one spec, not {}", keeper, specs.size()));
  for (const std::string& path : specs) {
    reporting_errors(path, [&] {
      const Yaml document = load_document(path);
      const std::vector<Settings> cases = sweep_cases(document, pinned);
      if (keeps_one_run && cases.size() > 1) {
        throw InputError(cases[0].back().value.key_location,
                         text("{} needs every swept key pinned", keeper),
                         text("add --set {}={}", cases[0].back().key, cases[0].back().value));
      }
      for (const Settings& settings : cases)
        report(check_document(document, path, settings, check));
    });
  }
}

}  // namespace shardcheck
