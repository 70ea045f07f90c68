#include <boost/test/unit_test.hpp>
#include <filesystem>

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

// A later release must read this too, so its hashes may never change.
const std::string stored_2 = R"(shardcheck snapshot, version 2

[spec.yaml]
ranks 0-1
  1 x all_reduce(tp) for a in forward: 32 bytes of float64, op=sum
  1 x all_reduce(tp) for b in forward: 32 bytes of float64, op=sum
  bytes sent: 64
  order: 93de320a
  peak memory: 96
  terms: 69daf573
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

BOOST_FIXTURE_TEST_CASE(a_stored_snapshot_holds_and_is_written_again_as_version_2, Project) {
  for (const std::string& file : {stored, stored_2}) {
    folder.write("plans.snap", file);
    const Outcome outcome = plan(step_a + step_b);
    BOOST_TEST(outcome.status == 0);
    BOOST_TEST((outcome.out.find("version 1") != std::string::npos) == (file == stored));
    folder.write("plans.snap", "\xEF\xBB\xBF" + join(split(file, '\n'), "\r\n"));
    BOOST_TEST(plan(step_a + step_b).status == 0);
    BOOST_TEST(plan(step_a + step_b, {"--update-snapshot"}).status == 0);
    BOOST_TEST(contents() == stored_2);
  }
}

BOOST_FIXTURE_TEST_CASE(another_term_of_a_written_call_is_a_change, Project) {
  const auto plan_call = [&](const std::string& call, const char* flag) {
    return plan(
        "  - y:\n      reference: x\n      out: [tp, null]\n      local:\n        - made: " + call +
            "\n        - kept: x\n",
        {"--set", "mesh.tp=4", flag});
  };
  const std::string ring =
      "group(send(x[:0], tp, (rank(tp) + {0}) % 4), recv([0, 4], tp, (rank(tp) - {0}) % 4))";
  const std::vector<std::array<std::string, 3>> changes{
      {"all_reduce(ones(2), tp, op=avg)", "all_reduce(ones(2), tp)",
       "float64, op=sum, in place of float64, op=avg"},
      {"broadcast(ones(2), tp)", "broadcast(ones(2), tp, root=3)", "root=3"},
      {"shift(ones(2), tp)", "shift(ones(2), tp, by=-1)", "by=3"},
      {"all_gather(ones(2, dtype=bfloat16), tp)", "all_gather(ones(2, dtype=float16), tp)",
       "has float16"},
      {text(ring, 1), text(ring, 3), "another peer"}};
  for (const auto& [before, after, words] : changes) {
    BOOST_TEST(plan_call(before, "--update-snapshot").status == 0, before);
    BOOST_TEST(plan_call(before, "--quiet").status == 0, before);
    const Outcome changed = plan_call(after, "--quiet");
    BOOST_TEST(changed.status == 1, after);
    CHECK_CONTAINS(changed.out, words);
  }
}

BOOST_FIXTURE_TEST_CASE(another_term_of_a_recorded_call_is_a_change, Project) {
  const auto trace = [&](const std::vector<std::string>& calls, const char* flag) {
    std::filesystem::create_directories(folder.path("job"));
    for (const int rank : {0, 1}) {
      std::string lines =
          text(R"({{"format": "shardcheck record", "version": 1, "rank": {}, "world": 2}})", rank);
      for (const std::string& call : calls)
        lines += text(
            "\n"
            R"({{"event": "call", {}}})",
            call);
      folder.write(text("job/rank-{}.jsonl", rank), lines + "\n{\"event\": \"end\"}\n");
    }
    return run_program({"trace", folder.path("job"), "--snapshot", path, flag}).status;
  };
  const auto call = [](const char* op, const char* dtype, int count, const char* more = "") {
    return text(R"("op": "{}", "dtype": "{}", "count": {}{})", op, dtype, count, more);
  };
  const std::string sum = call("all_reduce", "float32", 4);
  const std::string max = call("all_reduce", "float32", 4, R"(, "reduce": "max")");
  const std::vector<std::pair<std::vector<std::string>, std::vector<std::string>>> changes{
      {{sum}, {max}},
      {{sum, max}, {max, sum}},
      {{sum}, {call("all_reduce", "int32", 4)}},
      {{call("all_reduce", "my: type", 4)}, {call("all_reduce", "other: type", 4)}},
      {{sum, sum}, {call("all_reduce", "float32", 2), call("all_reduce", "float32", 6)}},
      {{call("broadcast", "float32", 4, R"(, "root": 0)")},
       {call("broadcast", "float32", 4, R"(, "root": 1)")}},
      {{call("all_gather", "float32", 4)},
       {call("all_gather", "float32", 4, R"(, "group": [1, 0])")}}};
  for (const auto& [before, after] : changes) {
    BOOST_TEST(trace(before, "--update-snapshot") == 0, before[0]);
    BOOST_TEST(trace(before, "--quiet") == 0, before[0]);
    BOOST_TEST(trace(after, "--quiet") == 1, after[0]);
  }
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
  // The entry of version 1 is now in a file of version 2.
  BOOST_TEST(plan(step_a + step_b).status == 0);
  BOOST_TEST(plan(step_b + step_a).status == 1);
}

BOOST_FIXTURE_TEST_CASE(a_recorded_job_has_the_same_kind_of_entry, Project) {
  const auto trace = [&](const std::string& steps, const char* flag) {
    plan(steps);
    BOOST_TEST(
        run_program({"run", folder.path("spec.yaml"), "--record", folder.path("job")}).status == 0);
    return run_program({"trace", folder.path("job"), "--snapshot", path, flag});
  };
  BOOST_TEST(trace(step_a, "--update-snapshot").status == 0);
  CHECK_CONTAINS(contents(),
                 "[job]\nranks 0-1\n  1 x all_reduce(tp) for a in forward: 32 bytes of float64, "
                 "op=sum\n  bytes sent: 32\n");
  BOOST_TEST(trace(step_a, "--quiet").status == 0);
  CHECK_CONTAINS(trace(step_a + step_b, "--quiet").out, "+1 all_reduce(tp) for b");
}

BOOST_FIXTURE_TEST_CASE(a_damaged_or_foreign_file_is_bad_input_and_is_not_overwritten, Project) {
  for (const auto& [bytes, line] : {std::pair(stored + "<<<<<<< HEAD\n", ":10:"),
                                    {"shardcheck snapshot, version 3\n", ":1:"},
                                    {stored + "  -9223372036854775808 x a: 1 bytes\n", ":10:"},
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
