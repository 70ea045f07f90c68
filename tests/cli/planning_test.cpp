// What `plan` and `search` print.
#include <boost/test/unit_test.hpp>

#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(planning_tests)

namespace {

const std::string staged = "specs/starters/pipeline.yaml";

}  // namespace

BOOST_AUTO_TEST_CASE(a_plan_opens_with_its_summary_and_names_its_classes_by_coordinates) {
  const std::string timed = run_program({"plan", staged, "--set", "hardware=a100"}).out;
  const std::vector<std::string> lines = split(timed, '\n');
  BOOST_TEST(lines.at(2).starts_with("  fits: the worst device needs "));
  CHECK_CONTAINS(lines[2], "of 80 GiB (a100)");
  BOOST_TEST(lines.at(3).starts_with("  a step takes about "));
  CHECK_CONTAINS(timed, "\n  pp=1: each sends ");

  const std::string untimed = run_program({"plan", staged, "--set", "expect.max_memory=1KiB"}).out;
  CHECK_CONTAINS(untimed, "does not fit: the worst peak is ");
  CHECK_CONTAINS(untimed, "37.5% of the busy time, assuming equal chunks");
}

// With so small a model, the fewer microbatches, the fewer launches.
BOOST_AUTO_TEST_CASE(a_sweep_is_one_table_with_the_fastest_first) {
  const std::string out = run_program({"plan", staged, "--set", "hardware=h100", "--set",
                                       "sweep={train.microbatches: [4, 1, 8]}"})
                              .out;
  BOOST_TEST(split(out, '\n').size() < 15);
  for (const char* row :
       {"#  microbatches  memory", "\n    1  1  ", "\n    2  4  ", "\n    3  8  "})
    CHECK_CONTAINS(out, row);
}

BOOST_AUTO_TEST_CASE(a_search_prints_commands_that_a_shell_can_run) {
  const Outcome found =
      run_program({"search", staged, "--ranks", "4", "--top", "2", "--set", "hardware=h100"});
  BOOST_TEST(found.status == 0);
  const std::string start = "\n  2. shardcheck ";
  CHECK_CONTAINS(found.out, start);
  const std::string arguments =
      split(found.out.substr(found.out.find(start) + start.size()), '\n').at(0);
  const Outcome again = run_command({"/bin/sh", "-c", "\"$0\" " + arguments, program_path()});
  BOOST_TEST(again.status == 0, again.err);
  CHECK_CONTAINS(again.out, " on 4 ranks;");
}

BOOST_AUTO_TEST_CASE(bad_usage_of_the_planner_says_what_to_type) {
  const ScratchFolder folder;
  const auto config = [&](const char* name, const char* json) {
    return std::vector<std::string>{"init", "--from", folder.write(name, json), "-o", "-"};
  };
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"search", staged, "--ranks", "8"}, "--set hardware=h100"},
      {{"search", staged, "--set", "hardware=h100"}, "--ranks"},
      {{"search", staged, "--ranks", "8", "--set", "hardware=h100", "--set", "mesh.tp=3"},
       "--set gives tp 3 ranks"},
      {{"plan", staged, "--timeline", folder.path("trace.json")}, "needs a spec with `hardware`"},
      {{"plan", staged, "--set", "train.fused=[layers.*.wid]"}, "matches no step"},
      {{"plan", staged, "--set", "sharding.keep_gathered=steps"}, "true, false or step"},
      {config("moe.json", "{\n\"model_type\": \"jamba\"}"),
       "moe.json:2:15: error: the architecture `jamba`"},
      {config("head.json", R"({"model_type": "llama", "architectures": ["LlamaModel"]})"),
       "`LlamaModel` is not supported"},
      {config("short.json", R"({"model_type": "qwen2"})"), "has no `vocab_size`"},
      {config("torn.json", R"({"model_type": "qw)"), "not valid JSON"},
      {config("tokenizer.json", R"({"bos_token": "<s>"})"), "no `model_type`"}};
  for (const auto& [arguments, words] : cases) {
    const Outcome outcome = run_program(arguments);
    BOOST_TEST(outcome.status == 2, words);
    CHECK_CONTAINS(outcome.err, words);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
