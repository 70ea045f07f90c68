#include "cli/options.hpp"

#include <CLI/CLI.hpp>

#include "core/error.hpp"

namespace shardcheck {
namespace {

CLI::App& add_command(CLI::App& app, const char* name, const char* job, Options& options) {
  CLI::App& command = *app.add_subcommand(name, job);
  command.add_option("--json", options.json_path, "Also write a JSON report; - is standard output")
      ->type_name("FILE")
      ->trigger_on_parse();
  command.add_option("--threads", options.threads, "Threads to use (default: all cores)")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
  return command;
}

void add_settings(CLI::App& command, Options& options) {
  command
      .add_option("--set", options.settings, "Override a key of the spec, as in --set mesh.tp=4")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

CLI::App& add_spec_command(CLI::App& app, const char* name, const char* job, Options& options) {
  CLI::App& command = add_command(app, name, job, options);
  command.add_option("specs", options.paths, "Spec files, or folders of them")
      ->type_name("SPEC")
      ->required();
  add_settings(command, options);
  return command;
}

void add_compare_command(CLI::App& app, Options& options) {
  CLI::App& command = add_command(
      app, "compare", "Hold a record or a tensor file against another, or against a spec", options);
  command
      .add_option("paths", options.paths,
                  "The standard, then what is held against it: records, .safetensors or .npy "
                  "files; the first may be a spec")
      ->type_name("A B")
      ->expected(2)
      ->required();
  add_settings(command, options);
  command.add_flag("--common", options.common_only, "Compare only what both hold");
  command.add_option("--atol", options.atol, "Allow this difference, in place of rounding's")
      ->type_name("X")
      ->check(CLI::Range(0.0, 1e300).description(""));
  command
      .add_option("--rtol", options.rtol, "The same, as a share of a tensor's largest magnitude")
      ->type_name("X")
      ->check(CLI::Range(0.0, 1e300).description(""));
}

void add_trace_command(CLI::App& app, Options& options) {
  CLI::App& command = add_command(
      app, "trace", "Diagnose a real job from its Flight Recorder dumps, NCCL logs or record",
      options);
  command.add_option("paths", options.paths, "Dumps and logs, folders of them, or one record")
      ->type_name("PATH")
      ->required();
  CLI::Option* spec =
      command.add_option("--spec", options.spec_path, "Also hold the calls against this plan")
          ->type_name("SPEC");
  add_settings(command, options);
  command.get_option("--set")->needs(spec);
}

}  // namespace

std::optional<int> parse_options(int argc, const char* const* argv, Options& options) {
  CLI::App app(
      "Finds wrong gradients and hangs in a parallel plan, by holding it against one device.",
      "shardcheck");
  app.set_version_flag("--version", "shardcheck " SHARDCHECK_VERSION);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n  shardcheck run specs/paddle\n  shardcheck run mlp.yaml --set mesh.tp=4 --set "
      "dtype=bfloat16\n"
      "  shardcheck plan specs/models/llama3\n\n"
      "Exit status: 0 passed, 1 a check failed, 2 bad input, 3 the check could not be made.");

  CLI::App& run = add_spec_command(
      app, "run", "Run the reference and the mesh, compare them, and check `expect`", options);
  run.add_option("--backend", options.backend, "What runs the mesh")->check(CLI::IsMember({"sim"}));
  run.add_option("--save", options.save_path, "Save whole tensors")->type_name("FILE.safetensors");
  run.add_option("--save-from", options.save_from, "Whose tensors to save")
      ->check(CLI::IsMember({"reference", "mesh"}));
  run.add_option("--record", options.record_path, "Save every rank's calls and pieces, for compare")
      ->type_name("DIR");
  run.add_option("--max-memory", options.max_memory,
                 "Refuse a spec that needs more, such as 8GiB (default: what is available)")
      ->type_name("SIZE");

  CLI::App& plan = add_spec_command(
      app, "plan", "Allocate nothing: show placements, ops, bytes and memory, and check for hangs",
      options);
  plan.add_flag("--all", options.in_full, "List every tensor, program and op");
  add_compare_command(app, options);
  add_trace_command(app, options);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    if (!app.get_subcommands().empty())
      throw InputError(error.what(),
                       text("see `shardcheck {} --help`", app.get_subcommands()[0]->get_name()));
    std::vector<std::string> commands;
    for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
    const std::string near = argc > 1 ? suggestion(argv[1], commands) : "";
    throw InputError("the first word must be a command: " + join(commands, ", "),
                     near.empty() ? "see `shardcheck --help`" : near);
  }
  options.command = app.get_subcommands()[0]->get_name();
  return std::nullopt;
}

}  // namespace shardcheck
