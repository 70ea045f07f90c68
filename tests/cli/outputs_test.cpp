#include <sys/wait.h>
#include <unistd.h>

#include <boost/test/unit_test.hpp>
#include <csignal>
#include <filesystem>

#include "checker/plan/snapshot.hpp"
#include "core/base/files.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
namespace {

struct UsersFolder : ScratchFolder {
  std::string contents(const std::string& name) const {
    return read_file(path(name), size_t{1} << 30);
  }

  // Runs the program in this folder.
  Outcome shardcheck(const std::string& arguments) const {
    return run_command(
        {"/bin/sh", "-c", R"(cd "$1" && "$0" )" + arguments, program_path(), path("")});
  }

  void check_refused(const std::string& arguments, const std::string& kept,
                     const std::string& cause) const {
    BOOST_TEST_CONTEXT(arguments) {
      const std::string before = contents(kept);
      const Outcome outcome = shardcheck(arguments);
      BOOST_TEST(outcome.status == 2);
      CHECK_CONTAINS(outcome.err, cause);
      BOOST_TEST(contents(kept) == before);
    }
  }

  const std::string spec = write("spec.yaml", "inputs: {x: 'normal([4])'}\nmodel: [y: x + 1]");
  const std::vector<std::string> flags{"--json", "--junit", "--html", "--save",
                                       "--update-snapshot --snapshot"};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(outputs_tests, UsersFolder)

BOOST_AUTO_TEST_CASE(an_output_replaces_only_an_earlier_one_of_its_kind) {
  write("notes", R"({"results":[{"loss":2}]})");
  for (const std::string& flag : flags) {
    check_refused("run spec.yaml " + flag + " notes", "notes", "is not a");
    write("out", "");
    BOOST_TEST(shardcheck("run spec.yaml " + flag + " out").status == 0);
    BOOST_TEST(shardcheck("run spec.yaml " + flag + " out").status == 0);
    for (const std::string& other : flags) {
      if (other != flag) check_refused("run spec.yaml " + other + " out", "out", "out");
    }
  }
}

BOOST_AUTO_TEST_CASE(bad_usage_writes_its_report_but_not_over_the_spec) {
  check_refused("run --json spec.yaml", "spec.yaml", "specs is required");
  BOOST_TEST(shardcheck("run --json report.json").status == 2);
  CHECK_CONTAINS(contents("report.json"), "specs is required");
}

BOOST_AUTO_TEST_CASE(an_input_is_kept_though_it_is_ours) {
  BOOST_TEST_REQUIRE(shardcheck("run spec.yaml --save saved --json report").status == 0);
  write("loads.yaml", "inputs: {x: 'load(\"saved\", name=\"0/x\")'}\nmodel: [y: x + 1]");
  check_refused("run loads.yaml --save ./saved", "saved", "is an input");
  check_refused("trace report --json ./report", "report", "is an input");
}

BOOST_AUTO_TEST_CASE(two_outputs_cannot_share_a_file_under_any_spelling) {
  BOOST_TEST_REQUIRE(shardcheck("plan spec.yaml --snapshot snap --update-snapshot").status == 0);
  std::filesystem::create_symlink("snap", path("link"));
  std::filesystem::create_hard_link(path("snap"), path("twin"));
  for (const std::string name : {"snap", "./snap", "link", "twin"}) {
    check_refused("plan spec.yaml --snapshot snap --json " + name, "snap", "is an input");
    check_refused("plan spec.yaml --snapshot snap --update-snapshot --html " + name, "snap",
                  "two outputs");
  }
  CHECK_CONTAINS(shardcheck("run spec.yaml --save new --junit ./new").err, "two outputs");
  BOOST_TEST(shardcheck("run spec.yaml --json /dev/null --html /dev/null").status == 0);
}

BOOST_AUTO_TEST_CASE(a_record_replaces_an_earlier_one_and_nothing_else) {
  write("wide.yaml", "mesh: [dp: 3]\n" + contents("spec.yaml"));
  BOOST_TEST_REQUIRE(shardcheck("run wide.yaml --record out").status == 0);
  BOOST_TEST(shardcheck("run spec.yaml --record out").status == 0);
  BOOST_TEST(!std::filesystem::exists(path("out/rank-2.safetensors")));
  for (const std::string name : {"out/rank-5.jsonl", "out/rank-5.safetensors"}) {
    write(name, R"({"loss": 2.5})");
    check_refused("run spec.yaml --record out", name, name + " is not part of a record");
    BOOST_TEST(std::filesystem::exists(path("out/rank-0.safetensors")));
    std::filesystem::remove(path(name));
  }
  write("loads.yaml",
        "inputs: {x: 'load(\"out/rank-0.safetensors\", name=\"0/y\")'}\nmodel: [y: x + 1]");
  check_refused("run loads.yaml --record out", "out/rank-0.safetensors", "is an input");
  CHECK_CONTAINS(shardcheck("run spec.yaml --record new --save new/rank-0.safetensors").err,
                 "two outputs");
}

BOOST_AUTO_TEST_CASE(an_update_of_a_snapshot_keeps_what_another_has_written_meanwhile) {
  Snapshot first(path("snap"));
  Snapshot second(path("snap"));
  Result result = plan_spec(contents("spec.yaml"));
  for (const auto& [snapshot, name] : {std::pair(&first, "a.yaml"), std::pair(&second, "b.yaml")}) {
    result.spec = path(name);
    snapshot->update(result);
  }
  first.save();
  second.save();
  CHECK_CONTAINS(contents("snap"), "[a.yaml]");
  CHECK_CONTAINS(contents("snap"), "[b.yaml]");
}

BOOST_AUTO_TEST_CASE(a_signal_in_the_middle_of_a_write_leaves_only_the_old_file) {
  write("out/kept", "old");
  for (const int number : {SIGTERM, SIGHUP}) {
    const pid_t child = fork();
    if (child == 0) {
      std::signal(number, SIG_DFL);
      AtomicFile file(path("out/kept"));
      file.write("new");
      std::raise(number);
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    BOOST_TEST((WIFSIGNALED(status) && WTERMSIG(status) == number));
    BOOST_TEST(std::distance(std::filesystem::directory_iterator(path("out")), {}) == 1);
    BOOST_TEST(contents("out/kept") == "old");
  }
}

BOOST_AUTO_TEST_CASE(a_rewritten_report_keeps_its_mode) {
  using std::filesystem::perms;
  std::filesystem::permissions(write("private", ""), perms::owner_read | perms::owner_write);
  BOOST_TEST(shardcheck("run spec.yaml --json private").status == 0);
  BOOST_TEST(int(std::filesystem::status(path("private")).permissions()) == 0600);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
