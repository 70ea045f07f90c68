#include "cli/options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "core/base/error.hpp"

namespace shardcheck {
namespace {

CLI::App& add_command(CLI::App& app, const char* name, const char* job, Options& options) {
  CLI::App& command = *app.add_subcommand(name, job);
  command.add_option("--json", options.json_path, "Also write a JSON report; - is standard output")
      ->type_name("FILE")
      ->trigger_on_parse();
  command.add_option("--junit", options.junit_path, "The same in JUnit XML")
      ->type_name("FILE")
      ->trigger_on_parse();
  command.add_option("--html", options.html_path, "The same as one web page")
      ->type_name("FILE")
      ->trigger_on_parse();
  command.add_flag("--github", options.annotates, "Print annotations for GitHub Actions");
  command.add_flag("-q,--quiet", options.is_quiet,
                   "Print only what does not pass, and the summary");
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

void add_snapshot(CLI::App& command, Options& options) {
  CLI::Option* file = command
                          .add_option("--snapshot", options.snapshot_path,
                                      "Fail if calls, bytes or memory differ from this file")
                          ->type_name("FILE");
  command.add_flag("--update-snapshot", options.updates_snapshot, "Write what passes to that file")
      ->needs(file);
}

void add_examples(CLI::App& command, const std::vector<std::string>& arguments) {
  const std::string start = text("\n  shardcheck {} ", command.get_name());
  command.footer("Examples:" + start + join(arguments, start));
}

void add_built_in_commands(CLI::App& app, Options& options) {
  CLI::App& init = *app.add_subcommand("init", "Write a starter spec");
  init.add_option("starter", options.built_in,
                  "mlp (the default), hand-written, pipeline, or the folder paddle")
      ->type_name("NAME");
  init.add_option("-o,--output", options.output_path,
                  "Where to (default: NAME.yaml); - is standard output")
      ->type_name("FILE");
  add_examples(init, {"mlp", "pipeline -o model.yaml"});
  CLI::App& schema = *app.add_subcommand("schema", "Print a JSON Schema");
  schema.add_option("format", options.built_in, "spec or report")->type_name("NAME")->required();
  add_examples(schema, {"spec > spec.schema.json"});
}

CLI::App& add_spec_command(CLI::App& app, const char* name, const char* job, Options& options) {
  CLI::App& command = add_command(app, name, job, options);
  command.add_option("specs", options.paths, "Spec files, or folders of them")
      ->type_name("SPEC")
      ->required();
  add_settings(command, options);
  command
      .add_option("--only", options.only, "Check only cases whose path or settings hold this text")
      ->type_name("TEXT")
      ->allow_extra_args(false);
  command.add_flag("--shrink", options.shrinks,
                   "For a finding, look for the smallest mesh and vars that show it");
  add_snapshot(command, options);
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
  add_examples(command, {"model.yaml record/", "before.safetensors after.safetensors --rtol 1e-3"});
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
  add_snapshot(command, options);
  add_examples(command, {"dumps/", "job.log --spec model.yaml", "captured/ --snapshot calls.snap"});
}

void add_rank_options(CLI::App& command, Options& options) {
  command
      .add_option("--timeout", options.timeout,
                  "End the job when real ranks have not moved on for this long (default: 120)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 1e6).description(""));
  command.add_flag("--share-gpus", options.shares_gpus,
                   "Let several ranks use one GPU, which NCCL does not support");
  command
      .add_option("--rendezvous", options.rendezvous,
                  "Where rank 0 listens for a launcher's other ranks (default: by its variables)")
      ->type_name("HOST:PORT");
}

void add_conform_command(CLI::App& app, Options& options) {
  CLI::App& command = add_command(
      app, "conform", "Hold every collective and primitive of a backend against the simulator",
      options);
  command.add_option("--backend", options.backend, "GPUs over NCCL, or CPUs over MPI")
      ->check(CLI::IsMember({"cuda", "host"}))
      ->required();
  command
      .add_option("--ranks", options.ranks,
                  "How many ranks (default: the launcher's, or one for each GPU, or 4)")
      ->type_name("N")
      ->check(CLI::Range(1, 1 << 16).description(""));
  command.add_option("--bytes", options.bytes, "The size of the timed buffers (default: 4MiB)")
      ->type_name("SIZE")
      ->check([](const std::string& size) { return size.empty() ? "it needs a size" : ""; });
  add_examples(command, {"--backend cuda", "--backend host --ranks 3 --bytes 1MiB"});
  add_rank_options(command, options);
}

}  // namespace

std::optional<double> parse_size(std::string_view option, const std::string& written) {
  if (written.empty()) return std::nullopt;
  char* rest = nullptr;
  const double amount = std::strtod(written.c_str(), &rest);
  const std::optional<double> unit = trimmed(rest).empty() ? 1 : byte_unit(trimmed(rest));
  if (!unit || !(amount > 0))
    throw InputError(text("{} takes a size such as 8GiB, not `{}`", option, written));
  return amount * *unit;
}

std::optional<int> parse_options(int argc, const char* const* argv, Options& options) {
  CLI::App app(
      "Finds wrong gradients and hangs in a parallel plan, by holding it against one device.",
      "shardcheck");
  app.set_version_flag("--version", "shardcheck " SHARDCHECK_VERSION);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n  shardcheck init\n  shardcheck run mlp.yaml\n  shardcheck plan mlp.yaml --set "
      "mesh.tp=8\n\n"
      "Exit status: 0 passed, 1 a check failed, 2 bad input, 3 the check could not be made.");

  CLI::App& run = add_spec_command(
      app, "run", "Run the reference and the mesh, compare them, and check `expect`", options);
  run.add_option("--backend", options.backend,
                 "What runs the mesh: this process, or a process a rank on GPUs or CPUs")
      ->check(CLI::IsMember({"sim", "cuda", "host"}));
  add_rank_options(run, options);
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
  add_examples(run, {"specs/ --quiet --junit report.xml --html report.html",
                     "mlp.yaml --set mesh.tp=4 --set dtype=bfloat16", "mlp.yaml --shrink"});
  add_examples(plan,
               {"llama.yaml --set mesh.dp=128", "specs/ --snapshot plans.snap --update-snapshot"});
  add_compare_command(app, options);
  add_conform_command(app, options);
  add_trace_command(app, options);
  add_built_in_commands(app, options);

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
