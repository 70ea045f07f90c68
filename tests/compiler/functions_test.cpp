#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numeric>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(functions_tests)

namespace {

using Values = std::vector<double>;

Values value_of(const std::string& expression) {
  return values_in(
      saved_tensors(
          text("model:\n  - m: tensor([[3.0, 1, 2], [0, 5, 5]])\n  - y: |\n      {}", expression)),
      "0/y");
}

double mean_of(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / double(values.size());
}

constexpr const char* with_dropout = R"yaml(
  mesh: [dp: 2, tp: 3]
  inputs:
    x: ones([12, 50, 40])
  params:
    w: ones([40])
  model:
    - y: dropout(x * w, 0.25)
    - turned: dropout(flatten(transpose(x, 0, 1), 0, 1) * w, 0.25)
    - loss: mean(y) + mean(turned)
  place: {x: {dp: shard(0), tp: shard(2)}}
  train: {steps: 2}
  )yaml";

}  // namespace

BOOST_AUTO_TEST_CASE(the_examples_of_every_function_pass_in_every_type) {
  for (const std::string& file : spec_files("specs/functions")) {
    for (const char* type : {"dtype=float64", "dtype=float32", "dtype=bfloat16", "dtype=float16"})
      CHECK_PASSES(run_file(file, {type})[0]);
  }
}

BOOST_AUTO_TEST_CASE(sorting_scattering_and_splitting) {
  BOOST_TEST(value_of("argsort(m)") == Values({1, 2, 0, 0, 1, 2}));
  BOOST_TEST(value_of("argsort(m, descending=true)") == Values({0, 2, 1, 1, 2, 0}));
  BOOST_TEST(value_of("index_select(m, 1, tensor([2, 2, 0]))") == Values({2, 2, 3, 5, 5, 0}));
  BOOST_TEST(value_of("scatter_add(m, 1, tensor([[2, 2]]), 10 * m)") ==
             Values({3, 1, 42, 0, 5, 5}));
  BOOST_TEST(value_of("triu(m, 1)") == Values({0, 1, 2, 0, 0, 5}));
  BOOST_TEST(value_of("split(m, [1, 2], dim=1)[1]") == Values({1, 2, 5, 5}));
  BOOST_TEST(value_of("split(m, 2, dim=1)[1]") == Values({2, 5}));
}

// With equal scores, a query takes the mean of the values that it may see.
BOOST_AUTO_TEST_CASE(attention_masks) {
  const auto attend = [](const char* mask) {
    return value_of(text("attention(zeros([2, 1]), ones([3, 1]), m[:1].T, {})", mask));
  };
  BOOST_TEST(attend("mask=m > 1") == Values({2.5, 1.5}));
  BOOST_TEST(attend("mask=m > 4") == Values({0, 1.5}));
  BOOST_TEST(attend("causal=true, mask=m > 0") == Values({3, 1}));
  BOOST_TEST(attend("mask=log(tensor([1.0, 2, 1]))")[0] == 1.75,
             boost::test_tools::tolerance(1e-14));
}

BOOST_AUTO_TEST_CASE(attention_within_documents_and_its_lse) {
  const auto attend = [](const char* query_ids, const char* more, const char* item) {
    return value_of(
        text("attention(zeros([2, 1]), ones([3, 1]), tensor([[1.0], [2], [6]]), "
             "documents=[tensor({}), tensor([7, 7, 8])]{}){}",
             query_ids, more, item));
  };
  BOOST_TEST(attend("[7, 8]", "", "") == Values({1.5, 6}));
  BOOST_TEST(attend("[7, 7]", ", causal=true", "") == Values({1, 1.5}));
  BOOST_TEST(attend("[7, 9]", ", lse=true", "[0]") == Values({1.5, 0}));
  const Values lse = attend("[7, 9]", ", lse=true", "[1]");
  BOOST_TEST(lse.at(0) == std::log(2), boost::test_tools::tolerance(1e-14));
  BOOST_TEST(lse.at(1) == -HUGE_VAL);
}

BOOST_AUTO_TEST_CASE(plain_arithmetic_is_pythons) {
  BOOST_TEST(value_of("tensor([-7 // 2, -7 % 3, 2 ** -1, -2 ** 2, 2 ** 3 ** 2, 1_0 / 4, 7.5 // 2, "
                      "1 + 2 * 3 < 8, not 0 and 3 > 2 > 1])") ==
             Values({-4, 2, 0.5, -4, 512, 2.5, 3, 1, 1}));
}

BOOST_AUTO_TEST_CASE(dropout_zeroes_a_share_and_scales_the_rest) {
  const TensorFile saved = saved_tensors(with_dropout);
  const Values y = values_in(saved, "0/y");
  const auto dropped = std::count(y.begin(), y.end(), 0.0);
  BOOST_TEST(dropped + std::count(y.begin(), y.end(), 1 / 0.75) == int64_t(y.size()));
  BOOST_TEST(std::fabs(double(dropped) - 6000) < 4 * std::sqrt(24'000 * 0.25 * 0.75));
  BOOST_TEST((y != values_in(saved, "1/y")));
  BOOST_TEST((y != values_in(saved_tensors(with_dropout, {"seed=1"}), "0/y")));
}

BOOST_AUTO_TEST_CASE(a_dropout_mask_does_not_depend_on_the_mesh_the_microbatches_or_the_type) {
  const TensorFile whole = saved_tensors(with_dropout, {"mesh.dp=1", "mesh.tp=1"});
  const TensorFile cut = saved_tensors(with_dropout, {"train.microbatches=3"}, true);
  BOOST_TEST((values_in(whole, "1/y") == values_in(cut, "1/y")));
  BOOST_TEST((values_in(whole, "1/turned") == values_in(cut, "1/turned")));
  BOOST_TEST(mean_of(values_in(saved_tensors(with_dropout, {"dtype=float32"}), "0/y")) ==
                 mean_of(values_in(whole, "0/y")),
             boost::test_tools::tolerance(1e-7));
}

BOOST_AUTO_TEST_CASE(dropout_leaves_a_float64_spec_its_tight_bound) {
  const Result result = run_spec(with_dropout);
  CHECK_PASSES(result);
  BOOST_TEST(!result.values.margins.empty());
  for (const auto& [tensor, margin] : result.values.margins) BOOST_TEST(margin.bound < 1e-10);
}

BOOST_AUTO_TEST_CASE(random_data_has_its_moments_and_is_drawn_before_it_is_rounded) {
  constexpr const char* yaml = R"yaml(
    inputs:
      n: normal([40000], mean=3, std=2)
      u: uniform([40000], -1, 5)
      i: randint([40000], -2, 4)
    model:
      - moments: stack([mean(n), var(n), mean((n - 3) ** 4), mean(u), var(u), mean(i / 1), amin(i) / 1, amax(i) / 1])
    )yaml";
  const TensorFile saved = saved_tensors(yaml);
  const Values expected{3, 4, 48, 2, 3, 0.5, -2, 3};
  const Values slack{0.04, 0.12, 3.2, 0.04, 0.06, 0.04, 0, 0};  // Four standard errors.
  for (size_t i = 0; i < expected.size(); ++i)
    BOOST_TEST(std::fabs(values_in(saved, "0/moments")[i] - expected[i]) <= slack[i]);
  Values rounded = values_in(saved, "0/n");
  for (double& value : rounded) value = float(value);
  BOOST_TEST((values_in(saved_tensors(yaml, {"dtype=float32"}), "0/n") == rounded));
}

BOOST_AUTO_TEST_CASE(batch_takes_the_next_rows_and_wraps_round) {
  const TensorFile saved = saved_tensors(
      "inputs:\n  x: batch(arange(5), 3)\nparams:\n  w: ones([1])\nmodel:\n  - loss: sum(x * "
      "w)\ntrain: {steps: 3}");
  BOOST_TEST(values_in(saved, "1/x") == Values({3, 4, 0}));
  BOOST_TEST(values_in(saved, "2/x") == Values({1, 2, 3}));
}

BOOST_AUTO_TEST_CASE(an_update_may_keep_the_value_that_it_replaces) {
  constexpr const char* yaml = R"yaml(
    mesh: [dp: 2]
    params:
      w: tensor([1.0, 2.0, 3.0, 4.0])
    model:
      - loss: sum(w)
    train:
      state: {prev: "zeros([4])"}
      update:
        - next(w): w - grad(w)
        - next(prev): w
  )yaml";
  BOOST_TEST(values_in(saved_tensors(yaml), "1/prev") == Values({1, 2, 3, 4}));
  CHECK_PASSES(run_spec(yaml, {"place={prev: {dp: shard(0)}}"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
