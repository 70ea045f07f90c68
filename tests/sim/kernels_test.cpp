#include <boost/test/unit_test.hpp>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <tuple>

#include "core/base/parallel.hpp"
#include "core/ops/random.hpp"
#include "core/tensor/elements.hpp"
#include "sim/eigen_device.hpp"
#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(kernels_tests)

namespace {

Tensor sample(const TensorType& type, unsigned seed, double low = -6, double high = 6) {
  std::mt19937 generator(seed);
  std::vector<double> values(type.count());
  for (double& value : values) value = low + (high - low) * double(generator()) * 0x1p-32;
  return tensor_of(type, values);
}

double largest_gap(const std::vector<double>& got, const std::vector<double>& expected) {
  double gap = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
    const double own = std::fabs(got[i] - expected[i]) / std::max(1.0, std::fabs(expected[i]));
    gap = std::isnan(own) ? HUGE_VAL : std::max(gap, own);
  }
  return gap;
}

}  // namespace

BOOST_AUTO_TEST_CASE(each_instruction_set_maps_as_the_c_library_does) {
  for (const Loops* loops : supported_loops()) {
    EigenDevice device(*loops);
    for (const DType type : {DType::float64, DType::float32}) {
      std::vector<double> a = values_of<double>(sample({type, {1500}}, 1));
      a.insert(a.end(), {0, -200, -1000, 50, 1e-20F, NAN});
      const TensorType shape{type, {int64_t(a.size())}};
      const std::vector<Tensor> operands{tensor_of(shape, a), sample(shape, 2, 0.5, 3),
                                         sample(shape, 3)};
      const std::vector<double> b = values_of<double>(operands[1]);
      const std::vector<double> c = values_of<double>(operands[2]);
      for (int number = 0; number < function_count; ++number) {
        std::vector<double> expected(a.size());
        for (size_t i = 0; i < a.size(); ++i)
          expected[i] = apply(Function(number), a[i], b[i], c[i]);
        const Tensor got = device.compute(op::Map{Function(number), type}, operands, shape);
        BOOST_TEST(largest_gap(values_of<double>(got), expected) < 32 * epsilon(type),
                   loops->instruction_set << ", " << function_info(Function(number)).name);
      }
      const Tensor masked =
          device.compute_from(op::Map{Function::exp, type},
                              tensor_of<double>({type, {2}}, {-HUGE_VAL, HUGE_VAL}), {type, {2}});
      BOOST_TEST(values_of<double>(masked) == std::vector<double>({0, HUGE_VAL}));
    }
  }
}

BOOST_AUTO_TEST_CASE(exp_is_right_to_the_last_bit_or_two_over_its_whole_range) {
  for (const auto& [type, lowest, largest] :
       {std::tuple(DType::float64, -708.0, std::numeric_limits<double>::max()),
        std::tuple(DType::float32, -87.0, double(std::numeric_limits<float>::max()))}) {
    const double edge = std::log(largest);
    std::vector<double> values = values_of<double>(sample({type, {5000}}, 7, lowest, edge));
    values.insert(values.end(),
                  {lowest, 0, edge * (1 - epsilon(type)), edge * (1 + epsilon(type))});
    const Tensor x = tensor_of({type, {int64_t(values.size())}}, values);
    values = values_of<double>(x);
    for (const Loops* loops : supported_loops()) {
      const std::vector<double> got = values_of<double>(
          EigenDevice(*loops).compute_from(op::Map{Function::exp, type}, x, x.type()));
      std::vector<double> ratios;
      for (size_t i = 0; i + 1 < got.size(); ++i) ratios.push_back(got[i] / std::exp(values[i]));
      BOOST_TEST(largest_gap(ratios, std::vector(ratios.size(), 1.0)) <= 2 * epsilon(type),
                 loops->instruction_set);
      BOOST_TEST(got.back() == HUGE_VAL, loops->instruction_set);
    }
  }
}

BOOST_AUTO_TEST_CASE(each_instruction_set_multiplies_as_three_loops_do) {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{1, 1, 1},
                                {7, 1, 5},
                                {1, 9, 3},
                                {13, 70, 33},
                                {45, 531, 17},
                                {20, 37, 700},
                                {101, 91, 19},
                                {5, 8, 257},
                                {1031, 257, 3},
                                {6, 513, 5}}) {
    for (const int layout : {0, 1, 2, 3}) {
      const bool turns_left = layout % 2 == 1;
      const bool turns_right = layout >= 2;
      const Tensor a = sample({DType::float32, turns_left ? Shape{k, m} : Shape{m, k}}, 4, -1, 1);
      const Tensor b = sample({DType::float32, turns_right ? Shape{n, k} : Shape{k, n}}, 5, -1, 1);
      const std::vector<double> x = values_of<double>(a);
      const std::vector<double> y = values_of<double>(b);
      std::vector<double> expected(m * n);
      for (int64_t at = 0; at < m * n * k; ++at) {
        const int64_t i = at / k / n;
        const int64_t j = at / k % n;
        const int64_t l = at % k;
        expected[i * n + j] +=
            x[turns_left ? l * m + i : i * k + l] * y[turns_right ? j * k + l : l * n + j];
      }
      const op::Contract labels{turns_left ? std::vector{2, 0} : std::vector{0, 2},
                                turns_right ? std::vector{1, 2} : std::vector{2, 1},
                                {0, 1}};
      for (const Loops* loops : supported_loops()) {
        for (const DType type : {DType::float64, DType::float32}) {
          const Tensor got = EigenDevice(*loops).compute(
              labels, std::array{dense_as(a, type), dense_as(b, type)}, {type, {m, n}});
          BOOST_TEST(largest_gap(values_of<double>(got), expected) < 200 * epsilon(type),
                     loops->instruction_set << ", layout " << layout);
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(each_instruction_set_reduces_long_and_short_rows_and_columns) {
  for (const Shape& shape : {Shape{3, 40'001}, Shape{2001, 37}}) {
    const Tensor x = dense_as(sample({DType::int64, shape}, 6, -99, 99), DType::float32);
    const std::vector<double> values = values_of<double>(x);
    for (const int dim : {0, 1}) {
      for (const Reduction reduction : {Reduction::sum, Reduction::max, Reduction::min}) {
        std::vector<double> expected(shape[1 - dim], neutral_element<double>(reduction));
        for (int64_t i = 0; i < x.count(); ++i) {
          double& total = expected[dim == 0 ? i % shape[1] : i / shape[1]];
          total = apply(merging_function(reduction), total, values[i], 0.0);
        }
        for (const Loops* loops : supported_loops()) {
          const Tensor got = EigenDevice(*loops).compute_from(op::Reduce{reduction, {dim}}, x,
                                                              {DType::float32, {shape[1 - dim]}});
          BOOST_TEST((values_of<double>(got) == expected), loops->instruction_set);
        }
      }
    }
  }
}

// The known answer is from Random123's own vectors for Philox4x32-10.
BOOST_AUTO_TEST_CASE(every_instruction_set_draws_the_same_bits) {
  BOOST_TEST(random::block(0, 0, 0).word[0] == 0x6627E8D5U);
  const Tensor step = tensor_of<int64_t>({DType::int64, {}}, {3});
  std::vector<double> normals;
  std::vector<double> uniforms;
  for (int i = 0; i < 2050; ++i) {
    normals.push_back(random::normal(random::block(42, 3, i / 4), i % 4));
    uniforms.push_back(random::uniform(random::block(42, 3, i / 4).word[i % 4]));
  }
  for (const Loops* loops : supported_loops()) {
    const auto drawn = [&](op::Distribution distribution) {
      return values_of<double>(EigenDevice(*loops).compute_from(op::Random{distribution, 42}, step,
                                                                {DType::float64, {2050}}));
    };
    BOOST_TEST((drawn(op::Distribution::normal) == normals), loops->instruction_set);
    BOOST_TEST((drawn(op::Distribution::uniform) == uniforms), loops->instruction_set);
  }
}

BOOST_AUTO_TEST_CASE(draws_use_the_high_halves_of_the_key_and_the_index) {
  constexpr uint64_t key = 0xFEDCBA9876543210;
  constexpr uint64_t first = 0xFFFFFFFD;
  constexpr int blocks = 19;
  std::vector<double> expected;
  for (int i = 0; i < 4 * blocks; ++i)
    expected.push_back(random::uniform(random::block(key, ~0U, first + i / 4).word[i % 4]));
  for (const Loops* loops : supported_loops()) {
    std::vector<double> drawn(expected.size());
    loops->draw_uniform(drawn.data(), key, ~0U, first, blocks);
    BOOST_TEST((drawn == expected), loops->instruction_set);
  }
}

BOOST_AUTO_TEST_CASE(normals_are_box_muller_transforms) {
  double gap = 0;
  for (int i = 0; i < 5000; ++i) {
    const random::PhiloxWords words = random::block(7, 0, i);
    const double radius = std::sqrt(-2 * std::log((double(words.word[0] >> 1) + 0.5) * 0x1p-31));
    const double angle = 2 * M_PI * words.word[1] * 0x1p-32;
    gap = std::max({gap, std::fabs(random::normal(words, 0) - radius * std::sin(angle)),
                    std::fabs(random::normal(words, 1) - radius * std::cos(angle))});
  }
  BOOST_TEST(gap < 1e-5);
}

BOOST_AUTO_TEST_CASE(a_product_has_the_same_bits_however_threads_share_it) {
  for (const auto& [m, n, k] :
       {std::array<int64_t, 3>{391, 521, 530}, {1100, 7, 530}, {3, 900, 530}}) {
    const std::array operands{sample({DType::float32, {k, m}}, 8),
                              sample({DType::float32, {k, n}}, 9)};
    for (const Loops* loops : supported_loops()) {
      const auto product_on = [&, shape = Shape{m, n}](int threads) {
        set_thread_count(threads);
        return values_of<float>(EigenDevice(*loops).compute(op::Contract{{2, 0}, {2, 1}, {0, 1}},
                                                            operands, {DType::float32, shape}));
      };
      const std::vector<float> alone = product_on(1);
      for (const int threads : {3, 7})
        BOOST_TEST((product_on(threads) == alone), loops->instruction_set << ", " << threads);
    }
  }
  set_thread_count(0);
}

BOOST_AUTO_TEST_CASE(the_thread_count_changes_no_bit) {
  const auto run_on = [](int threads) {
    set_thread_count(threads);
    return saved_tensors(R"yaml(
      mesh: [dp: 2, tp: 3]
      dtype: float32
      inputs:
        x: normal([1100, 24])
        labels: randint([1100], 0, 330)
      params:
        w: normal([24, 330], std=0.2)
      model:
        - h: gelu(x @ w)
        - loss: cross_entropy(h, labels) + mean(h * h)
      place: {x: {dp: shard(0)}, w: {tp: shard(1)}}
      train: {optimizer: adam, clip_grad_norm: 1}
      expect: {tolerance: {rtol: 1e-3}}
      )yaml",
                         {}, true);
  };
  const TensorFile alone = run_on(1);
  for (const int threads : {2, 7}) {
    const TensorFile together = run_on(threads);
    for (const auto& [key, tensor] : alone.tensors)
      BOOST_TEST((values_of<double>(tensor) == values_in(together, key)), key);
  }
  set_thread_count(0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
