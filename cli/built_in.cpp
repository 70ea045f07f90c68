#include "cli/built_in.hpp"

#include <filesystem>
#include <map>

#include "core/error.hpp"
#include "core/files.hpp"

namespace shardcheck {

using Files = std::map<std::string_view, std::string_view>;
Files embedded_starters();
Files embedded_schemas();

namespace {

std::string_view chosen(const Files& files, const std::string& name, const char* noun) {
  std::vector<std::string> known;
  for (const auto& [file, bytes] : files) {
    if (known.emplace_back(file.substr(0, file.find('.'))) == name) return bytes;
  }
  throw InputError(text("there is no {} `{}`", noun, name), "choose one of " + join(known, ", "));
}

}  // namespace

std::string write_starter(const Options& options) {
  const std::string_view spec = chosen(embedded_starters(), options.built_in, "starter");
  const std::string path =
      options.output_path.empty() ? options.built_in + ".yaml" : options.output_path;
  if (path == "-") return std::string(spec);
  if (std::error_code ignored; std::filesystem::exists(path, ignored))
    throw InputError(text("{} exists already", path), "choose another name with --output");
  write_file(path, spec);
  return text("Wrote {}. Check it with `shardcheck run`.\n", path);
}

std::string schema_text(const Options& options) {
  return std::string(chosen(embedded_schemas(), options.built_in, "schema"));
}

}  // namespace shardcheck
