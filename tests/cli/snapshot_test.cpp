#include <boost/test/unit_test.hpp>

#include "core/base/files.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(snapshot_tests)

namespace {

// Version 1 as released. Each tensor is 4 float64s, of which a ring of two sends as much, and at
// most three are held at once.
const std::string stored = R"(shardcheck snapshot, version 1

[spec.yaml]
ranks 0-1
  1 x all_reduce(tp) for a in forward: 32 bytes
  1 x all_reduce(tp) for b in forward: 32 bytes
  bytes sent: 64
  order: 93de320a
  peak memory: 96
)";

const std::string step_a = "  - a: relu(sum(x, 0))\n";
const std::string step_b = "  - b: abs(sum(2 * x, 0))\n";

struct Project {
  Outcome plan(const std::string& steps, std::vector<std::string> flags = {}) const {
    const std::string spec = folder.write(
        "spec.yaml",
        "mesh: [tp: 2]\ninputs:\n  x: normal([2, 4])\nplace: {x: [tp, null]}\nmodel:\n" + steps);
    flags.insert(flags.begin(), {"plan", spec, "--snapshot", path});
    return run_program(flags);
  }

  std::string contents() const { return read_file(path, 1 << 20); }

  ScratchFolder folder;
  std::string path = folder.write("plans.snap", stored);
};

}  // namespace

BOOST_FIXTURE_TEST_CASE(a_stored_snapshot_holds_and_is_written_again_unchanged, Project) {
  BOOST_TEST(plan(step_a + step_b).status == 0);
  folder.write("plans.snap", "\xEF\xBB\xBF" + join(split(stored, '\n'), "\r\n"));
  BOOST_TEST(plan(step_a + step_b).status == 0);
  BOOST_TEST(plan(step_a + step_b, {"--update-snapshot"}).status == 0);
  BOOST_TEST(contents() == stored);
}

BOOST_FIXTURE_TEST_CASE(each_kind_of_change_fails_with_a_short_diff, Project) {
  const Outcome added = plan(step_a + step_b + "  - c: softmax(x, 0)\n");
  BOOST_TEST(added.status == 1);
  CHECK_CONTAINS(added.out, "ranks 0-1: +2 all_reduce(tp) for c in forward");
  CHECK_CONTAINS(added.out, "+100% bytes sent");
  CHECK_CONTAINS(plan(step_a).out, "-1 all_reduce(tp) for b in forward");
  CHECK_CONTAINS(plan(step_b + step_a).out, "the same calls in another order");
  CHECK_CONTAINS(plan(step_a + "  - b: abs(sum(x[:, :3], 0))\n").out,
                 "-25% bytes in all_reduce(tp) for b");
  CHECK_CONTAINS(plan(step_a + step_b + "  - c: exp(expand(x[..., none], [2, 4, 99]))\n").out,
                 "% peak memory");
  BOOST_TEST(contents() == stored);
}

BOOST_FIXTURE_TEST_CASE(a_case_with_no_entry_fails_until_it_is_added_beside_the_others, Project) {
  CHECK_CONTAINS(plan(step_a, {"--set", "seed=1"}).out, "no entry");
  BOOST_TEST(plan(step_a, {"--set", "seed=1", "--update-snapshot"}).status == 0);
  BOOST_TEST(plan(step_a, {"--set", "seed=1"}).status == 0);
  BOOST_TEST(plan(step_a + step_b).status == 0);
}

BOOST_FIXTURE_TEST_CASE(a_recorded_job_has_the_same_kind_of_entry, Project) {
  const auto trace = [&](const std::string& steps, const char* flag) {
    plan(steps);
    BOOST_TEST(
        run_program({"run", folder.path("spec.yaml"), "--record", folder.path("job")}).status == 0);
    return run_program({"trace", folder.path("job"), "--snapshot", path, flag});
  };
  BOOST_TEST(trace(step_a, "--update-snapshot").status == 0);
  CHECK_CONTAINS(
      contents(),
      "[job]\nranks 0-1\n  1 x all_reduce(tp) for a in forward: 32 bytes\n  bytes sent: 32\n");
  BOOST_TEST(trace(step_a, "--quiet").status == 0);
  CHECK_CONTAINS(trace(step_a + step_b, "--quiet").out, "+1 all_reduce(tp) for b");
}

BOOST_FIXTURE_TEST_CASE(a_damaged_or_foreign_file_is_bad_input_and_is_not_overwritten, Project) {
  for (const auto& [bytes, line] : {std::pair(stored + "<<<<<<< HEAD\n", ":10:"),
                                    {"shardcheck snapshot, version 2\n", ":1:"},
                                    {"my notes\n", ":1:"},
                                    {stored + "  1 x a: many bytes\n", ":10:"}}) {
    folder.write("plans.snap", bytes);
    const Outcome outcome = plan(step_a, {"--update-snapshot"});
    BOOST_TEST(outcome.status == 2);
    CHECK_CONTAINS(outcome.err, std::string("plans.snap") + line);
    BOOST_TEST(contents() == bytes);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
