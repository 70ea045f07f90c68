// `init` and `schema`, which hand out files that the program carries or can write unaided.
#include <filesystem>
#include <map>

#include "checker/configs/config_spec.hpp"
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
  std::string config_path;
  std::string output_path;
};

void require_new(const std::string& path) {
  if (std::error_code ignored; fs::exists(fs::symlink_status(path, ignored)))
    throw InputError(text("{} exists already", path), "choose another name with --output");
}

// Gives what to print.
std::string write_starter(const InitArguments& given) {
  const Files files = chosen(embedded_specs(), given.starter, "starter");
  const bool is_folder = !files.contains("");
  const std::string path =
      given.output_path.empty() ? given.starter + (is_folder ? "" : ".yaml") : given.output_path;
  if (path == "-" && is_folder)
    throw InputError(text("`{}` is a folder, so it cannot be printed", given.starter));
  if (path == "-") return std::string(files.at(""));
  require_new(path);
  std::error_code ignored;
  for (const auto& [name, bytes] : files) {
    const fs::path file = is_folder ? fs::path(path) / name : fs::path(path);
    if (is_folder) fs::create_directories(file.parent_path(), ignored);
    write_file(file.string(), bytes);
  }
  return text("Wrote {}. Check it with `shardcheck run`.\n", path);
}

// Likewise.
std::string write_from_config(const InitArguments& given) {
  const ModelConfig model = read_model_config(given.config_path);
  if (given.output_path == "-") return true_size_spec(model);
  const fs::path path = given.output_path.empty() ? model.model_type + ".yaml" : given.output_path;
  const fs::path small =
      path.parent_path() / (path.stem().string() + "-small" + path.extension().string());
  require_new(path);
  require_new(small);
  write_file(path, true_size_spec(model));
  write_file(small, small_spec(model, path.filename()));
  return text("Wrote {} for `shardcheck plan` and `search`, and {} for `shardcheck run`.\n",
              path.string(), small.string());
}

class InitCommand final : public Command {
 public:
  CLI::App& add_to(CLI::App& app, ReportOptions& /*reports*/) override {
    CLI::App& command =
        *app.add_subcommand("init", "Write a starter spec, or one for a model's config");
    CLI::Option* starter =
        command
            .add_option("starter", given_.starter,
                        "mlp (the default), hand-written, pipeline, or the folder paddle")
            ->type_name("NAME");
    command
        .add_option("--from", given_.config_path,
                    "The config.json of a Hugging Face Llama, Mistral, Qwen2 or Qwen3")
        ->type_name("FILE")
        ->excludes(starter);
    command
        .add_option("-o,--output", given_.output_path,
                    "Where to (default: NAME.yaml); - is standard output")
        ->type_name("FILE");
    add_examples(command, {"mlp", "pipeline -o model.yaml", "--from config.json"});
    return command;
  }

  void run(Reporter& /*reporter*/) override {
    write_standard_output(given_.config_path.empty() ? write_starter(given_)
                                                     : write_from_config(given_));
  }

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
