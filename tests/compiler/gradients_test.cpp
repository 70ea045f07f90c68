#include <boost/test/unit_test.hpp>
#include <cmath>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(gradients_tests)

namespace {

// The derivative of the loss along a random direction, by central differences and by the gradient.
void check_gradient(const std::string& expression) {
  const std::string yaml = text(R"yaml(
    vars: {{h: 0}}
    inputs:
      da: normal([2, 4, 3, 4])
      db: normal([2, 4, 3, 4])
      ids: randint([2, 4, 3, 4], 0, 3)
    params:
      a0: normal([2, 4, 3, 4])
      b0: uniform([2, 4, 3, 4], 0.5, 2)
    model:
      - a: a0 + h * da
      - b: b0 + h * db
      - y: |
          flatten({})
      - loss: sum(y * sin(arange(len(y)) + 0.5))
    train: {{}}
    )yaml",
                                expression);
  constexpr double h = 1e-6;
  const auto loss_at = [&](double step) {
    return values_in(saved_tensors(yaml, {text("vars.h={}", step)}), "0/loss")[0];
  };
  const TensorFile saved = saved_tensors(yaml);
  double derivative = 0;
  for (const char* name : {"a", "b"}) {
    const std::vector<double> gradient = values_in(saved, text("0/grad({}0)", name));
    const std::vector<double> direction = values_in(saved, text("0/d{}", name));
    for (size_t i = 0; i < gradient.size(); ++i) derivative += gradient[i] * direction[i];
  }
  const double difference = (loss_at(h) - loss_at(-h)) / (2 * h);
  BOOST_TEST(std::fabs(difference) > 1e-3, expression << " has no gradient to test");
  BOOST_TEST(std::fabs(derivative - difference) < 1e-6 * std::max(1.0, std::fabs(difference)),
             expression << ": " << derivative << " is not " << difference);
}

void check_gradients(const std::vector<std::string>& expressions) {
  for (const std::string& expression : expressions) check_gradient(expression);
}

}  // namespace

BOOST_AUTO_TEST_CASE(elementwise) {
  check_gradients({"-a",
                   "abs(a)",
                   "relu(a)",
                   "exp(a)",
                   "log(b)",
                   "sqrt(b)",
                   "rsqrt(b)",
                   "tanh(a)",
                   "sigmoid(a)",
                   "sin(a)",
                   "cos(a)",
                   "gelu(a)",
                   "gelu(a, approximate='tanh')",
                   "silu(a)",
                   "a + b[0]",
                   "a - b[:, :1]",
                   "a * b[..., :1]",
                   "a / b[0, 0, 0, 0]",
                   "3 * a % b",
                   "a // b + a",
                   "b ** a",
                   "a ** 3",
                   "a ** 2",
                   "maximum(a, b - 1)",
                   "minimum(a, b - 1)",
                   "clamp(a, -b, 0.5)",
                   "where(ids > 0, a, b[0])",
                   "dropout(a, 0.3)"});
}

BOOST_AUTO_TEST_CASE(reductions) {
  check_gradients({"sum(a, [1, 3])", "mean(a, 2, keepdim=true)", "amax(a, [0, 2])", "amin(a)",
                   "var(a, 1)", "logsumexp(a, -1)", "cumsum(a, 1)", "topk(a, 2)[0]"});
}

BOOST_AUTO_TEST_CASE(layouts) {
  check_gradients({"reshape(transpose(a, 1, 3), [6, -1])", "permute(a, [2, 0, 3, 1])",
                   "expand(a[:, :1], [3, 2, 5, 3, 4])", "a[1, 1::2, none, ..., :3]",
                   "pad(a, [2, -1, 0, 1], value=3)", "pad(a, [1, 2], mode='reflect')",
                   "cat([a, b, a[:, :1]], 1)", "stack(split(a * b, [1, 1, 1], dim=2))",
                   "split(a, 2, dim=1)[1]", "repeat_interleave(a, 3, dim=1)",
                   "tril(a) * triu(b, -1)"});
}

BOOST_AUTO_TEST_CASE(products_and_lookups) {
  check_gradients({"a @ transpose(b[:1], 2, 3)", "a @ b[0, 0, 0]",
                   "linear(a, b[0, 0], b[1, 1, :, 0])", "einsum('abcd,aece->bd', a, b)",
                   "embedding(ids, a[0, 0])", "gather(a, 2, ids[:1, :2])",
                   "index_select(a, 1, ids[0, 0, 0])", "scatter_add(a, 2, ids[:, :2], b)",
                   "conv2d(a, b[:, :2, :2, :3], b[0, 0, 0, :2], stride=[1, 2], padding=2, "
                   "dilation=[2, 1], groups=2)",
                   "max_pool2d(a, 2, stride=1, padding=1)"});
}

BOOST_AUTO_TEST_CASE(layers) {
  check_gradients({"softmax(a, 1)", "log_softmax(a, -1)", "mse_loss(a, b)",
                   "layer_norm(a, b[0, 0, 0], b[1, 0, 0])", "rms_norm(a, b[0, 0, 0])",
                   "batch_norm(a, b[0, 0, 0], b[1, 0, 0])",
                   "cross_entropy(a, ids[..., 0], ignore_index=1, label_smoothing=0.1)",
                   "attention(a, b[:, :2], a[:, 2:], causal=true)",
                   "attention(a, b, b, mask=ids[..., :3] > 1)",
                   "attention(a, b, b, mask=a[0, 0, :, :3])", "rope(a, ids[:, 0, :, 0])"});
}

// As in torch: finite differences cannot see these.
BOOST_AUTO_TEST_CASE(ties_share_a_gradient_or_give_it_to_the_lowest_index) {
  const auto gradient_of = [](const char* loss) {
    return values_in(
        saved_tensors(
            text("params:\n  w: tensor([2.0, 2, 0, 0])\nmodel:\n  - loss: {}\ntrain: {{}}", loss)),
        "0/grad(w)");
  };
  using Values = std::vector<double>;
  BOOST_TEST(gradient_of("amax(w)") == Values({0.5, 0.5, 0, 0}));
  BOOST_TEST(gradient_of("sum(maximum(w, 2))") == Values({0.5, 0.5, 0, 0}));
  BOOST_TEST(gradient_of("sum(clamp(w, min=2))") == Values({1, 1, 0, 0}));
  BOOST_TEST(gradient_of("sum(relu(w) + abs(w))") == Values({2, 2, 0, 0}));
  BOOST_TEST(gradient_of("sum(topk(w, 3)[0])") == Values({1, 1, 1, 0}));
  BOOST_TEST(gradient_of("sum(max_pool2d(reshape(w, [1, 2, 2]), 2))") == Values({1, 0, 0, 0}));
  BOOST_TEST(gradient_of("sum(scale_grad(w, 3) + detach(w))") == Values({3, 3, 3, 3}));
}

// Adding one number to a channel changes nothing, so its gradients add up to zero.
BOOST_AUTO_TEST_CASE(no_gradient_flows_through_the_count_of_an_unsynchronised_batch_norm) {
  const TensorFile saved = saved_tensors(R"yaml(
    inputs:
      t: normal([4, 1])
    params:
      x: normal([4, 1])
    model:
      - loss: sum(batch_norm(x, none, none) * t)
    train: {}
    runtime: {sync_batch_norm: false}
  )yaml");
  double total = 0;
  for (const double gradient : values_in(saved, "0/grad(x)")) total += gradient;
  BOOST_TEST(std::fabs(total) < 1e-12);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
