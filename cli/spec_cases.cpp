#include "cli/spec_cases.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "checker/commands/check.hpp"
#include "checker/report/report.hpp"
#include "cli/flags.hpp"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

// Adds the specs beneath `folder`, and gives the links to folders that are there.
std::vector<fs::path> add_specs(const fs::path& folder, std::set<fs::path>& visited,
                                std::vector<std::string>& specs) {
  std::error_code failure;
  std::vector<fs::path> links;
  if (!visited.insert(fs::canonical(folder, failure)).second) return links;
  for (fs::recursive_directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    const fs::path& file = entry->path();
    const std::string ending = lower_case(file.extension().string());
    std::error_code ignored;
    if (!entry->is_directory(ignored)) {
      if ((ending == ".yaml" || ending == ".yml") && !file.filename().string().starts_with('_'))
        specs.push_back(file.string());
    } else if (entry->is_symlink(ignored)) {
      links.push_back(file);
    } else if (!visited.insert(fs::canonical(file, ignored)).second) {
      entry.disable_recursion_pending();
    }
  }
  if (failure) throw InputError(text("cannot list {}: {}", folder.string(), failure.message()));
  return links;
}

// Links come last, so a folder that can be reached in two ways is checked once, by its own name.
std::vector<std::string> specs_in(const std::string& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return {path};
  std::vector<std::string> specs;
  std::set<fs::path> visited;
  for (std::set<fs::path> folders{path}; !folders.empty();) {
    for (fs::path& link : add_specs(folders.extract(folders.begin()).value(), visited, specs))
      folders.insert(std::move(link));
  }
  if (specs.empty())
    throw InputError(text("{} holds no specs", path),
                     "a spec ends in .yaml or .yml, and its name does not start with `_`");
  std::ranges::sort(specs);
  return specs;
}

// A file that cannot be read has no settings to match, so it is kept if a setting is asked for.
bool is_chosen(const SpecCase& one, const std::vector<std::string>& only) {
  const std::string title = title_of(blank_result(one.path, one.settings));
  return std::ranges::all_of(only, [&](const std::string& words) {
    return title.find(words) != std::string::npos ||
           (one.result && words.find('=') != std::string::npos);
  });
}

}  // namespace

std::vector<SpecCase> spec_cases(const SpecArguments& given) {
  const Settings pinned = parse_settings(given.settings);
  std::vector<SpecCase> cases;
  const auto keeping_errors = [&](const std::string& path, const auto& work) {
    try {
      work();
    } catch (const std::exception&) {
      cases.push_back({.path = path, .result = result_of_exception({path})});
    }
  };
  const auto add_file = [&](const std::string& path) {
    const auto document = std::make_shared<const Yaml>(load_document(path));
    for (Settings& settings : sweep_cases(*document, pinned))
      cases.push_back({path, document, std::move(settings)});
  };
  for (const std::string& named : given.paths) {
    keeping_errors(named, [&] {
      for (const std::string& path : specs_in(named)) keeping_errors(path, [&] { add_file(path); });
    });
  }
  std::erase_if(cases, [&](const SpecCase& one) {
    const bool is_bad_argument = one.result && std::ranges::count(given.paths, one.path) > 0;
    return !is_bad_argument && !is_chosen(one, given.only);
  });
  if (cases.empty())
    throw InputError(text("no spec's path and settings hold `{}`", join(given.only, "` and `")));
  return cases;
}

void require_one_case(const std::vector<SpecCase>& cases, const char* flag) {
  if (cases.size() == 1) return;
  if (cases.front().document != cases.back().document || !cases[0].document)
    throw InputError(text("{} takes one spec", flag));
  throw unpinned_sweep(cases[0].settings, flag);
}

}  // namespace shardcheck
