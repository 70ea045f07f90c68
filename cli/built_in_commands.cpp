// `init` and `schema`, which hand out files that the program carries.
#include <filesystem>
#include <map>

#include "cli/command.hpp"
#include "cli/flags.hpp"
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

struct InitArguments {
  std::string starter = "mlp";
  std::string output_path;
};

// Gives what to print.
std::string write_starter(const InitArguments& given) {
  const Files files = chosen(embedded_specs(), given.starter, "starter");
  const bool is_folder = !files.contains("");
  const std::string path =
      given.output_path.empty() ? given.starter + (is_folder ? "" : ".yaml") : given.output_path;
  if (path == "-" && is_folder)
    throw InputError(text("`{}` is a folder, so it cannot be printed", given.starter));
  if (path == "-") return std::string(files.at(""));
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(path, ignored)))
    throw InputError(text("{} exists already", path), "choose another name with --output");
  for (const auto& [name, bytes] : files) {
    const fs::path file = is_folder ? fs::path(path) / name : fs::path(path);
    if (is_folder) fs::create_directories(file.parent_path(), ignored);
    write_file(file.string(), bytes);
  }
  return text("Wrote {}. Check it with `shardcheck run`.\n", path);
}

class InitCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& /*reports*/) override {
    CLI::App& command = *app.add_subcommand("init", "Write a starter spec");
    command
        .add_option("starter", given_.starter,
                    "mlp (the default), hand-written, pipeline, or the folder paddle")
        ->type_name("NAME");
    command
        .add_option("-o,--output", given_.output_path,
                    "Where to (default: NAME.yaml); - is standard output")
        ->type_name("FILE");
    add_examples(command, {"mlp", "pipeline -o model.yaml"});
    return command;
  }

  void run(Reporter& /*reporter*/) override { write_standard_output(write_starter(given_)); }

 private:
  InitArguments given_;
};

class SchemaCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& /*reports*/) override {
    CLI::App& command = *app.add_subcommand("schema", "Print a JSON Schema");
    command.add_option("format", format_, "spec or report")->type_name("NAME")->required();
    add_examples(command, {"spec > spec.schema.json"});
    return command;
  }

  void run(Reporter& /*reporter*/) override {
    write_standard_output(chosen(embedded_schemas(), format_, "schema").at(""));
  }

 private:
  std::string format_;
};

}  // namespace

std::unique_ptr<Command> init_command() { return std::make_unique<InitCommand>(); }
std::unique_ptr<Command> schema_command() { return std::make_unique<SchemaCommand>(); }

}  // namespace shardcheck
