#include <boost/test/unit_test.hpp>
#include <filesystem>

#include "core/base/files.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(commands_tests)

namespace {

const std::string passing = "specs/starters/mlp.yaml";
const std::string failing = "specs/bugs/sequence-parallel-norm-grad-not-summed/bug.yaml";

std::string contents(const std::string& path) { return read_file(path, size_t{1} << 30); }

// Runs a line of shell, in which "$0" is the program and "$1" the argument.
Outcome run_in_shell(const std::string& line, const std::string& argument) {
  return run_command({"/bin/sh", "-c", line, program_path(), argument});
}

std::string without_times(const std::string& words) {
  std::vector<std::string> lines = split(words, '\n');
  for (std::string& line : lines)
    line = line.starts_with("PASS") ? line.substr(0, line.find("   ")) : line;
  return join(lines, "\n");
}

}  // namespace

BOOST_AUTO_TEST_CASE(the_exit_status_is_the_first_of_2_1_3_0) {
  const ScratchFolder folder;
  folder.write("bad.yaml", "model: [y: nothing]");
  const std::string huge =
      folder.write("huge.yaml", "inputs: {x: 'normal([2 ** 40])'}\nmodel: [y: x + 1]");
  const std::string good = folder.write("good.yaml", "model: [y: ones(1)]");
  BOOST_TEST(run_program({"run", good}).status == 0);
  BOOST_TEST(run_program({"run", good, huge}).status == 3);
  BOOST_TEST(run_program({"plan", good, huge}).status == 0);
  BOOST_TEST(run_program({"run", huge, failing, "--set", "expect.fails=", good}).status == 1);
  const Outcome all = run_program({"run", folder.path(""), "--json", "-"});
  BOOST_TEST(all.status == 2);
  BOOST_TEST(all.out.starts_with("{\"results\":"));
  CHECK_CONTAINS(all.err, "bad.yaml:1:12: error:");
  CHECK_CONTAINS(all.err, "1 inconclusive");
}

BOOST_AUTO_TEST_CASE(bad_usage_says_what_to_type) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"rnu"}, "`run`"},
      {{"run", "no/such.yaml"}, "No such file"},
      {{"run", passing, "--set", "mesh.tp"}, "KEY=VALUE"},
      {{"run", passing, "--max-memory", "lots"}, "8GiB"},
      {{"run", passing, "--json", "-", "--junit", "-"}, "standard output"},
      {{"run", passing, "--only", "nothing"}, "`nothing`"},
      {{"run", "specs/models/llama-tp.yaml", "--save", "/dev/null"}, "--set mesh.tp=2"},
      {{"init", "llama"}, "hand-written, mlp, paddle, pipeline"}};
  for (const auto& [arguments, words] : cases) {
    const Outcome outcome = run_program(arguments);
    BOOST_TEST(outcome.status == 2, join(arguments, " "));
    CHECK_CONTAINS(outcome.err, words);
  }
}

BOOST_AUTO_TEST_CASE(specs_run_side_by_side_are_reported_as_if_in_turn) {
  const Outcome in_turn = run_program({"run", "specs/bugs", "specs/features", "--threads", "1"});
  BOOST_TEST(in_turn.status == 0);
  BOOST_TEST(
      without_times(run_program({"run", "specs/bugs", "specs/features", "--threads", "5"}).out) ==
      without_times(in_turn.out));
}

BOOST_AUTO_TEST_CASE(a_spec_that_needs_more_than_its_share_of_memory_runs_alone) {
  const ScratchFolder folder;
  const std::string spec =
      folder.write("a.yaml", "inputs: {x: 'normal([2 ** 17])'}\nmodel: [y: x + 1]");
  BOOST_TEST(run_program({"run", spec, "--max-memory", "2MiB"}).status == 3);
  BOOST_TEST(run_program({"run", spec, spec, spec, spec, "--threads", "4", "--max-memory", "4MiB"})
                 .status == 0);
}

BOOST_AUTO_TEST_CASE(only_chooses_cases_and_quiet_leaves_the_summary) {
  BOOST_TEST(
      run_program({"run", "specs/features", "--only", "expectations", "--only", "tp=2", "-q"})
          .out == "3 passed\n");
}

BOOST_AUTO_TEST_CASE(shrinking_gives_flags_that_show_the_same_finding) {
  const ScratchFolder folder;
  // The mean of means is wrong only where the rows do not divide evenly: 3 over 2 is the least.
  const std::string spec = folder.write("means.yaml", R"yaml(
    vars: {rows: 101, width: 64}
    mesh: [dp: 8, tp: 4]
    inputs:
      x: normal([rows, width])
    model:
      - average:
          local:
            - all: all_reduce(mean(x), dp, op=avg)
    place: {x: {dp: shard(0)}}
  )yaml");
  const Outcome outcome = run_program({"run", spec, "--shrink"});
  BOOST_TEST(outcome.status == 1);
  for (const char* flag : {"--set mesh.dp=2", "--set mesh.tp=1", "--set vars.width=1"})
    CHECK_CONTAINS(outcome.out, flag);
  CHECK_CONTAINS(outcome.out, "--set vars.rows=3");
}

BOOST_AUTO_TEST_CASE(each_starter_passes_and_overwrites_nothing) {
  const ScratchFolder folder;
  for (const std::string name : {"mlp", "hand-written", "pipeline"}) {
    const std::string path = folder.path(name + ".yaml");
    BOOST_TEST(run_program({"init", name, "-o", path}).status == 0);
    BOOST_TEST(contents(path) == contents(source_path("specs/starters/" + name + ".yaml")));
    BOOST_TEST(run_program({"run", path}).status == 0);
    BOOST_TEST(run_program({"init", "-o", path}).status == 2);
  }
}

BOOST_AUTO_TEST_CASE(a_write_that_fails_is_an_error_and_leaves_the_old_file) {
  const ScratchFolder folder;
  for (const std::string flag :
       {"--json", "--html", "--save", "--junit", "--update-snapshot --snapshot"}) {
    const std::string path = folder.write("kept", "");
    const std::string command = text(R"("$0" run {} {} "$1")", passing, flag);
    BOOST_TEST_REQUIRE(run_in_shell(command, path).status == 0);
    const std::string old = contents(path);
    // ThreadSanitizer writes a file before main starts, unless it has no folder for it.
    const Outcome full = run_in_shell(
        "(ulimit -f 0; TMPDIR=/dev/null " + command + "; echo status $?) 2>&1 | cat", path);
    CHECK_CONTAINS(full.out, "cannot write " + path);
    CHECK_CONTAINS(full.out, "status 2");
    BOOST_TEST(contents(path) == old);
    BOOST_TEST(std::distance(std::filesystem::directory_iterator(folder.path("")), {}) == 1);
    BOOST_TEST(run_in_shell(command, folder.path("no/folder")).status == 2);
  }
}

BOOST_AUTO_TEST_CASE(a_specs_text_cannot_steer_a_terminal_or_a_workflow) {
  const ScratchFolder folder;
  const std::string spec = folder.write("a,b%.yaml", "model: [y: \"\\e[2J\\n::warning\"]");
  const Outcome outcome = run_program({"run", spec, "--github"});
  BOOST_TEST((outcome.out + outcome.err).find('\x1b') == std::string::npos);
  CHECK_CONTAINS(outcome.out, "a%2Cb%25.yaml,line=1,");
  BOOST_TEST(std::ranges::count(outcome.out, '\n') == 1);
}

#ifdef __linux__  // macOS has no /dev/full.
BOOST_AUTO_TEST_CASE(a_full_disk_under_standard_output_is_an_error) {
  const Outcome outcome = run_in_shell(R"("$0" plan "$1" >/dev/full)", passing);
  BOOST_TEST(outcome.status == 2);
  CHECK_CONTAINS(outcome.err, "cannot write to standard output");
}
#endif

BOOST_AUTO_TEST_CASE(only_does_not_hide_a_mistyped_path) {
  BOOST_TEST(run_program({"run", passing, "typo/", "--only", "mlp"}).status == 2);
}

BOOST_AUTO_TEST_CASE(a_setting_beneath_a_swept_key_holds_in_each_case) {
  const ScratchFolder folder;
  const std::string spec = folder.write(
      "a.yaml",
      "mesh: [dp: 1, tp: 1]\nmodel: [y: ones(1)]\nsweep: {mesh: [[dp: 2, tp: 2], [dp: 3, tp: 2]]}");
  const Outcome outcome = run_program({"run", spec, "--set", "mesh.tp=5"});
  CHECK_CONTAINS(outcome.out, "dp=2 tp=5");
  CHECK_CONTAINS(outcome.out, "dp=3 tp=5");
}

BOOST_AUTO_TEST_CASE(a_finding_is_annotated_on_its_line) {
  CHECK_CONTAINS(run_program({"run", failing, "--set", "expect.fails=", "--github"}).out,
                 "::error file=" + failing + ",line=24,col=9,");
}

BOOST_AUTO_TEST_CASE(each_command_has_help_with_examples) {
  for (const std::string name : {"run", "plan", "compare", "trace", "conform", "init", "schema"}) {
    const Outcome outcome = run_program({name, "--help"});
    BOOST_TEST(outcome.status == 0);
    CHECK_CONTAINS(outcome.out, "Examples:\n  shardcheck " + name);
  }
  BOOST_TEST(run_program({"--version"}).out.starts_with("shardcheck 0."));
}

BOOST_AUTO_TEST_CASE(an_empty_value_never_drops_a_gate_or_a_report) {
  for (const std::string flag : {"--snapshot", "--json", "--junit", "--record", "--max-memory"}) {
    const Outcome outcome = run_program({"run", passing, flag, ""});
    BOOST_TEST(outcome.status == 2);
    CHECK_CONTAINS(outcome.err, flag + ": it is empty");
  }
  CHECK_CONTAINS(run_program({"trace", passing, "--spec", ""}).err, "--spec: it is empty");
  BOOST_TEST(run_program({"run", passing, "--only", ""}).status == 0);
}

BOOST_AUTO_TEST_CASE(a_linked_folder_is_checked_once_even_in_a_loop) {
  const ScratchFolder folder;
  folder.write("specs/own/good.yaml", "model: [y: ones(1)]");
  folder.write("elsewhere/bad.yaml", "model: [y: ones(1) / 0]");
  std::filesystem::create_directory_symlink("../elsewhere", folder.path("specs/common"));
  std::filesystem::create_directory_symlink("own", folder.path("specs/again"));
  std::filesystem::create_directory_symlink("../specs", folder.path("elsewhere/back"));
  const Outcome outcome = run_program({"run", folder.path("specs")});
  CHECK_CONTAINS(outcome.out, "specs/common/bad.yaml");
  CHECK_CONTAINS(outcome.out, "specs/own/good.yaml");
  CHECK_CONTAINS(outcome.out, "1 passed, 1 failed");
}

BOOST_AUTO_TEST_CASE(a_name_cannot_become_a_workflow_command) {
  const ScratchFolder folder;
  const std::string spec =
      folder.write("a\n ::notice::b ##[error]c.yaml", "model: [y: ones(1) / 0]");
  const Outcome outcome = run_program({"run", spec, "--github"});
  BOOST_TEST(outcome.status == 1);
  int commands = 0;
  for (const std::string& line : split(outcome.out, '\n')) {
    if (line.starts_with("::error ")) {
      ++commands;
    } else {
      BOOST_TEST((!trimmed(line).starts_with("::") && line.find("##[") == line.npos), line);
    }
  }
  BOOST_TEST(commands == 1);
}

BOOST_AUTO_TEST_CASE(an_annotation_has_the_path_from_the_root_of_the_repository) {
  const ScratchFolder folder;
  folder.write("lib/model.yaml", "model: [y: ones(1) / 0]");
  folder.write("plans/spec.yaml", "include: [../lib/model.yaml]");
  const Outcome outcome = run_in_shell(
      R"(cd "$1/plans" && GITHUB_WORKSPACE="$1" "$0" run spec.yaml --github)", folder.path(""));
  CHECK_CONTAINS(outcome.out, "::error file=lib/model.yaml,");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
