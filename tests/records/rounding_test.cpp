// What `compare` puts down to rounding, where nothing can be run again.
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "core/tensor/elements.hpp"
#include "tests/support/program.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {
namespace {

using Values = std::vector<double>;
using Named = std::map<std::string, Values>;

Values scaled(Values values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

struct TwoFiles : ScratchFolder {
  int status(DType dtype, const Named& first, const Named& second) const {
    for (const auto& [name, named] : {std::pair("a", first), std::pair("b", second)}) {
      TensorFile file;
      for (const auto& [key, values] : named)
        file.tensors[key] = tensor_of({dtype, {int64_t(values.size())}}, values);
      write_safetensors(path(name), file);
    }
    return run_program({"compare", path("a"), path("b")}).status;
  }

  // A step of Adam from `param`, which moves each element by `rate` against its gradient's sign.
  static Named step(const Values& param, const Values& gradient, double rate) {
    Values after = param;
    for (size_t i = 0; i < after.size(); ++i) after[i] -= std::copysign(rate, gradient[i]);
    return {{"0/w", param}, {"0/grad(w)", gradient}, {"1/w", after}};
  }

  Values some{0.31, -0.77, 0.53, 0.91, -0.29, 0.67};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(rounding_tests, TwoFiles)

BOOST_AUTO_TEST_CASE(a_huge_element_is_held_to_its_own_size_and_the_rest_to_theirs) {
  const auto against_a_mask = [&](const Values& values) {
    return status(DType::float32, {{"x", {-1e9, 1, 2}}}, {{"x", values}});
  };
  BOOST_TEST(against_a_mask({-1e9 + 64, 1, 2}) == 0);
  BOOST_TEST(against_a_mask({-1e9, 101, 2}) == 1);
  BOOST_TEST(against_a_mask({-1.001e9, 1, 2}) == 1);
  BOOST_TEST(status(DType::bfloat16, {{"x", {-1e4, 1, 2}}}, {{"x", {-1e4, 2, 4}}}) == 1);
  BOOST_TEST(status(DType::float32, {{"x", {-1e9, 0}}}, {{"x", {-1e9, 1}}}) == 1);
  // These are all large but one, which is small by chance, and has the others' rounding.
  BOOST_TEST(
      status(DType::float32, {{"x", {3e6, -1e5, 7e5, 10}}}, {{"x", {3e6, -1e5, 7e5, 10.5}}}) == 0);
}

BOOST_AUTO_TEST_CASE(an_update_is_held_against_its_change) {
  const Named right = step(some, some, 1e-5);
  BOOST_TEST(status(DType::float32, right, right) == 0);
  BOOST_TEST(status(DType::float32, right, step(some, some, 0)) == 1);
  BOOST_TEST(status(DType::float32, right, step(some, some, 2e-5)) == 1);
  Named all_but_one = right;
  all_but_one["1/w"].back() = some.back();
  BOOST_TEST(status(DType::float32, right, all_but_one) == 3);
}

BOOST_AUTO_TEST_CASE(a_lost_update_as_small_as_the_types_rounding_does_not_pass) {
  const Values ones(6, 1);
  BOOST_TEST(status(DType::bfloat16, step(ones, some, 0x1p-7), step(ones, some, 0)) == 3);
}

BOOST_AUTO_TEST_CASE(only_the_element_whose_gradient_is_noise_may_go_another_way) {
  const Named right = step(some, {1, -1, 1, 1, 1, 1e-9}, 0.1);
  Named other = step(some, {1, -1, 1, 1, 1, -2e-9}, 0.1);
  BOOST_TEST(status(DType::float32, right, other) == 0);
  other["1/w"][0] += 0.2;
  BOOST_TEST(status(DType::float32, right, other) == 1);
}

BOOST_AUTO_TEST_CASE(a_tiny_gradient_that_is_a_multiple_is_no_noise) {
  const auto beside_a_large_one = [&](const Values& tiny) {
    return status(DType::float32, {{"grad(v)", some}, {"grad(w)", scaled(some, 1e-7)}},
                  {{"grad(v)", some}, {"grad(w)", tiny}});
  };
  BOOST_TEST(beside_a_large_one({3e-8, 1e-8, -7e-8, 2e-8, 0, -5e-8}) == 0);
  BOOST_TEST(beside_a_large_one(scaled(some, 2e-7)) == 1);
  BOOST_TEST(beside_a_large_one(scaled(some, 0)) == 3);
}

BOOST_AUTO_TEST_CASE(a_factor_within_the_rounding_of_bfloat16_does_not_pass) {
  Values scattered = some;
  scattered[0] += 0.03;
  BOOST_TEST(status(DType::bfloat16, {{"x", some}}, {{"x", scattered}}) == 0);
  BOOST_TEST(status(DType::bfloat16, {{"x", some}}, {{"x", scaled(some, 1.04)}}) == 3);
}

BOOST_AUTO_TEST_CASE(in_bfloat16_one_stray_element_of_a_gradient_may_come_from_a_kink) {
  Values stray = some;
  stray[0] += 0.15;
  BOOST_TEST(status(DType::bfloat16, {{"grad(w)", some}}, {{"grad(w)", stray}}) == 3);
  BOOST_TEST(status(DType::bfloat16, {{"grad(w)", some}}, {{"grad(w)", scaled(some, 1.15)}}) == 1);
}

BOOST_AUTO_TEST_CASE(against_a_spec_a_narrow_record_of_a_doubled_gradient_does_not_pass) {
  const std::string spec = write("spec.yaml", R"yaml(
vars: {fixed: true}
dtype: bfloat16
mesh: [tp: 2]
inputs: {x: 'normal([6, 4])'}
params: {w: 'normal([4, 4])'}
model:
  - h: sin(4 * x @ w)
  - y:
      in: {h: {tp: replicate}}
      local:
        - same: h if fixed else identity(h, tp, backward=all_reduce)
      reference: h
  - loss: mean(y ** 2)
train: {optimizer: adam(lr=0.01), steps: 2}
)yaml");
  BOOST_TEST(run_program({"run", spec, "--record", path("right")}).status == 0);
  BOOST_TEST(run_program({"compare", spec, path("right")}).status == 0);
  BOOST_TEST(
      run_program({"run", spec, "--record", path("wrong"), "--set", "vars.fixed=false"}).status ==
      1);
  for (const std::string& standard : {spec, path("right")})
    BOOST_TEST(run_program({"compare", standard, path("wrong")}).status % 2 == 1);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
