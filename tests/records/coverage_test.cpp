// What `compare` must have seen before it may pass, and what it counts as equal.
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "core/tensor/elements.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
namespace {

struct HandMadeFiles : ScratchFolder {
  template <class T>
  Outcome compare_values(DType dtype, const std::vector<T>& first,
                         const std::vector<T>& second) const {
    write_safetensors(path("a"), {{{"x", tensor_of<T>({dtype, {2}}, first)}}});
    write_safetensors(path("b"), {{{"x", tensor_of<T>({dtype, {2}}, second)}}});
    return run_program({"compare", path("a"), path("b")});
  }

  // A record in which each rank has so many steps, with `w` in each.
  std::string record(const std::string& name, const std::vector<int>& steps) const {
    for (size_t rank = 0; rank < steps.size(); ++rank) {
      std::string lines =
          text(R"({{"format": "shardcheck record", "version": 1, "rank": {}, "world": {}}})", rank,
               steps.size());
      for (int step = 0; step < steps[rank]; ++step) {
        lines += text("\n{{\"event\": \"step\", \"step\": {}}}\n", step) +
                 R"({"event": "tensor", "name": "w", "key": "w"})";
      }
      write(text("{}/rank-{}.jsonl", name, rank), lines + "\n{\"event\": \"end\"}\n");
      write_safetensors(path(text("{}/rank-{}.safetensors", name, rank)),
                        {{{"w", tensor_of<double>({DType::float64, {1}}, {1})}}});
    }
    return path(name);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(coverage_tests, HandMadeFiles)

BOOST_AUTO_TEST_CASE(comparing_nothing_never_passes) {
  const Outcome outcome = run_program({"compare", record("full", {2}), record("empty", {0})});
  BOOST_TEST(outcome.status == 3);
  CHECK_CONTAINS(outcome.out, "no tensor and no call could be compared");
  BOOST_TEST(run_program({"compare", path("empty"), path("empty")}).status == 3);
}

BOOST_AUTO_TEST_CASE(a_rank_that_lacks_steps_is_named) {
  BOOST_TEST(run_program({"compare", record("one", {3}), record("even", {3, 3})}).status == 0);
  const Outcome outcome = run_program({"compare", path("one"), record("uneven", {3, 1})});
  BOOST_TEST(outcome.status == 3);
  CHECK_CONTAINS(outcome.out, "fewer on rank 1");
}

BOOST_AUTO_TEST_CASE(whole_numbers_are_compared_exactly) {
  constexpr int64_t large = int64_t{1} << 53;
  BOOST_TEST(compare_values<int64_t>(DType::int64, {0, large}, {0, large + 1}).status == 1);
  BOOST_TEST(compare_values<int64_t>(DType::int64, {0, INT64_MIN}, {0, INT64_MAX}).status == 1);
  BOOST_TEST(compare_values<int64_t>(DType::int64, {0, INT64_MAX}, {0, INT64_MAX}).status == 0);
}

BOOST_AUTO_TEST_CASE(equal_infinities_are_equal_and_excuse_nothing_else) {
  const auto against_a_mask = [&](double first, double second) {
    return compare_values<double>(DType::float32, {-HUGE_VAL, 2}, {first, second}).status;
  };
  BOOST_TEST(against_a_mask(-HUGE_VAL, 2) == 0);
  BOOST_TEST(against_a_mask(-HUGE_VAL, 2.001) == 1);
  BOOST_TEST(against_a_mask(HUGE_VAL, 2) == 1);
  BOOST_TEST(against_a_mask(-1e30, 2) == 1);
  BOOST_TEST(compare_values<double>(DType::float32, {NAN, 2}, {NAN, 2}).status == 1);
}

BOOST_AUTO_TEST_CASE(one_place_of_an_8_bit_tensor_is_in_doubt_and_more_is_a_fault) {
  const auto against_one = [&](double value) {
    return compare_values<double>(DType::float8_e4m3fn, {1, 0.5}, {value, 0.5}).status;
  };
  BOOST_TEST(against_one(1) == 0);
  BOOST_TEST(against_one(1.125) == 3);
  BOOST_TEST(against_one(1.5) == 1);
}

BOOST_AUTO_TEST_CASE(a_tensor_of_another_type_is_named_and_leaves_the_rest_readable) {
  const std::string header = R"({"a": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]},)"
                             R"("b": {"dtype": "F8_E8M0", "shape": [], "data_offsets": [1, 2]}})";
  const std::string file =
      write("mixed", char(header.size()) + std::string(7, '\0') + header + "\7\7");
  const auto loading = [&](const std::string& name) {
    return run_spec(
        text("inputs: {{x: 'load(\"{}\", name=\"{}\")'}}\nmodel: [y: x + 1]\n"
             "expect: {{values: {{y: 8}}}}",
             file, name));
  };
  CHECK_PASSES(loading("a"));
  CHECK_CONTAINS(words_of(loading("b")), "`F8_E8M0`, which is not supported");
  const Outcome outcome = run_program({"compare", file, file});
  BOOST_TEST(outcome.status == 3);
  CHECK_CONTAINS(outcome.out, "F8_E8M0");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
