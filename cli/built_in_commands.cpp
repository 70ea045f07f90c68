#include "cli/built_in.hpp"

#include <filesystem>
#include <map>

#include "core/base/error.hpp"
#include "core/base/files.hpp"

namespace shardcheck {

using Files = std::map<std::string_view, std::string_view>;
Files embedded_specs();
Files embedded_schemas();

namespace {

namespace fs = std::filesystem;

// The files of each choice, by their paths beneath it. A lone file has an empty path.
using Choices = std::map<std::string, Files>;

Choices choices_among(const Files& files) {
  Choices choices;
  for (const auto& [path, bytes] : files) {
    const std::string_view rest =
        path.starts_with("starters/") ? path.substr(path.find('/') + 1) : path;
    const size_t slash = rest.find('/');
    const std::string name(rest.substr(0, rest.find_first_of("./")));
    choices[name][slash == std::string_view::npos ? "" : rest.substr(slash + 1)] = bytes;
  }
  return choices;
}

Files chosen(const Files& files, const std::string& name, const char* noun) {
  std::vector<std::string> known;
  for (const auto& [choice, own] : choices_among(files)) {
    if (choice == name) return own;
    known.push_back(choice);
  }
  throw InputError(text("there is no {} `{}`", noun, name), "choose one of " + join(known, ", "));
}

}  // namespace

std::string write_starter(const Options& options) {
  const Files files = chosen(embedded_specs(), options.built_in, "starter");
  const bool is_folder = !files.contains("");
  const std::string path = options.output_path.empty()
                               ? options.built_in + (is_folder ? "" : ".yaml")
                               : options.output_path;
  if (path == "-" && is_folder)
    throw InputError(text("`{}` is a folder, so it cannot be printed", options.built_in));
  if (path == "-") return std::string(files.at(""));
  std::error_code ignored;
  if (fs::exists(path, ignored))
    throw InputError(text("{} exists already", path), "choose another name with --output");
  for (const auto& [name, bytes] : files) {
    const fs::path file = is_folder ? fs::path(path) / name : fs::path(path);
    if (is_folder) fs::create_directories(file.parent_path(), ignored);
    write_file(file, bytes);
  }
  return text("Wrote {}. Check it with `shardcheck run`.\n", path);
}

std::string schema_text(const Options& options) {
  return std::string(chosen(embedded_schemas(), options.built_in, "schema").at(""));
}

}  // namespace shardcheck
