// What `train` lets a step read and give, and what a check with microbatches leaves out.
#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(training_tests)

namespace {

const std::string two_layers = R"yaml(mesh: [dp: 2]
inputs: {x: "normal([8, 2])"}
params: {bias: "ones([2])"}
modules:
  layer: {args: [h], params: {w: "normal([2, 2])"}, steps: [out: h @ w]}
place: {x: [dp, null]}
model:
  - layers: repeat(layer, 2, x)
  - load: sum(layers, 0)
  - loss: mean((layers + bias) ** 2)
)yaml";

Result trained_with(const std::string& keys) {
  return run_spec(two_layers + "train: {" + keys + "}");
}

std::string refusal_of(const std::string& keys) {
  const Result result = trained_with(keys);
  BOOST_TEST(result.verdict.status == Status::error, keys);
  return words_of(result);
}

std::string notes_of(const Result& result) { return join(result.verdict.notes, "\n"); }

std::string with_count(const std::string& op, const std::string& reference = "sum(x > 0)") {
  return two_layers + text(
                          "  - count:\n      local:\n        - all: all_reduce(sum(x > 0), dp, "
                          "op={})\n      reference: {}\n",
                          op, reference);
}

}  // namespace

BOOST_AUTO_TEST_CASE(with_microbatches_a_late_step_reads_params_but_no_steps) {
  CHECK_PASSES(trained_with("update: [next(bias): bias + load]"));
  for (const char* steps : {"update: [next(bias): bias + load]", "after: [a: layers.0.out]",
                            "update: [next(bias): {local: [a: load]}]"})
    CHECK_CONTAINS(refusal_of(text("microbatches: 2, {}", steps)), "when there are microbatches");
  CHECK_PASSES(trained_with("microbatches: 2, update: [next(layers.0.w): layers.0.w * loss]"));
}

BOOST_AUTO_TEST_CASE(only_the_update_reads_state) {
  const std::string state = "state: {m: zeros(2)}, ";
  CHECK_PASSES(trained_with(state + "update: [next(m): m + grad(bias)]"));
  for (const std::string& words :
       {refusal_of(state + "before: [a: m]"), refusal_of(state + "after: [a: m]"),
        words_of(run_spec(text("{}  - a: m\ntrain: {{{}}}", two_layers, state)))})
    CHECK_CONTAINS(words, "`m` is a tensor of `train.state`");
}

BOOST_AUTO_TEST_CASE(a_step_for_what_has_no_gradient_is_told_why) {
  for (const char* steps :
       {"update: [next(bias): bias]", "after: [grad(bias): bias]", "after: [a: grad(bias)]"})
    CHECK_CONTAINS(refusal_of(text("frozen: [bias], {}", steps)), "`bias` is frozen");
  CHECK_CONTAINS(refusal_of("update: [next(bais): bias]"), "did you mean `bias`");
  CHECK_CONTAINS(refusal_of("after: [grad(load): load]"), "`load` is no param");
}

BOOST_AUTO_TEST_CASE(late_steps_take_no_patterns) {
  CHECK_CONTAINS(refusal_of("update: [next(layers.*.w): bias]"), "take no patterns");
  CHECK_CONTAINS(refusal_of("after: [grad(**.w): bias]"), "take no patterns");
  CHECK_CONTAINS(refusal_of("after: [a: grad(layers.*.w)]"), "cannot be a pattern");
  CHECK_PASSES(trained_with("after: [a: 2.*bias*.5]"));
}

BOOST_AUTO_TEST_CASE(a_pattern_of_the_wrong_kind_is_told_what_it_names) {
  CHECK_CONTAINS(refusal_of("recompute: [layers.*.w]"),
                 "it names params, such as `layers.0.w`; did you mean `layers.*`?");
  CHECK_CONTAINS(refusal_of("frozen: [layers.0]"), "it names a step; did you mean `layers.0.**`?");
  CHECK_CONTAINS(refusal_of("no_decay: [x]"), "it names a tensor");
  BOOST_TEST(refusal_of("recompute: [bais]").find("`bias`") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_param_that_the_update_leaves_out_is_named) {
  const std::string update = "update: [next(bias): bias - grad(bias)], frozen: [layers.1.w]";
  CHECK_CONTAINS(notes_of(trained_with("optimizer: sgd(lr=1), " + update)),
                 "for layers.0.w, so the built-in sgd updates it");
  CHECK_CONTAINS(notes_of(trained_with(update)), "for layers.0.w, so nothing updates it");
  BOOST_TEST(notes_of(trained_with("optimizer: sgd")).empty());
}

BOOST_AUTO_TEST_CASE(a_param_may_have_a_rule_of_its_own) {
  const std::string keys = "optimizer: adamw, steps: 2, update: [next(bias): bias * 3]";
  const Result held_to_adamw = trained_with(keys);
  BOOST_TEST_REQUIRE(held_to_adamw.verdict.status == Status::fail);
  CHECK_CONTAINS(held_to_adamw.verdict.findings[0].message(), "`train.optimizer`, which is adamw");
  CHECK_CONTAINS(held_to_adamw.verdict.findings[0].fix, "`train.no_optimizer`");

  const std::string own = two_layers + "train: {no_optimizer: [bias], " + keys + "}";
  CHECK_PASSES(run_spec(own));
  for (const bool from_mesh : {false, true})
    BOOST_TEST(values_in(saved_tensors(own, {}, from_mesh), "2/bias") ==
               std::vector<double>(2, 9.0));
  // The other params are still held against the optimizer, and this one against one device.
  for (const char* steps : {"[next(bias): bias, next(layers.0.w): layers.0.w]",
                            "[next(bias): {local: [a: bias * size(dp)]}]"})
    BOOST_TEST(run_spec(own, {text("train.update={}", steps)}).verdict.status == Status::fail,
               steps);
}

BOOST_AUTO_TEST_CASE(a_metric_is_compared_though_its_microbatches_cannot_be_joined) {
  const std::string train = "train: {microbatches: 2}";
  const Result right = run_spec(with_count("sum") + train);
  CHECK_PASSES(right);
  BOOST_TEST((right.values.find({"count"}) && right.values.find({"load"})));
  const Result wrong = run_spec(with_count("max") + train);
  BOOST_TEST_REQUIRE(wrong.verdict.status == Status::fail);
  BOOST_TEST(wrong.verdict.findings[0].tensor == TensorId{"count"});
  CHECK_CONTAINS(wrong.verdict.findings[0].fix, "op=sum");
  CHECK_PASSES(
      run_spec(with_count("max") + train + "\nexpect: {fails: {kind: value, tensor: count}}"));
}

BOOST_AUTO_TEST_CASE(a_metric_that_cannot_be_compared_is_named_and_does_not_pass) {
  const Result result =
      run_spec(with_count("sum", "sum(reshape(x, 16) > 0)") + "train: {microbatches: 2}");
  BOOST_TEST(result.verdict.status == Status::inconclusive);
  CHECK_CONTAINS(words_of(result), "not compared: load, count");
}

BOOST_AUTO_TEST_CASE(a_step_that_is_compared_only_through_the_loss_is_named) {
  const Result result =
      run_spec(two_layers +
               "  - total: loss + sum(load) / x.shape[0]\ntrain: {microbatches: 2, loss: total}");
  CHECK_PASSES(result);
  CHECK_CONTAINS(notes_of(result), "cannot be joined: load, loss");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
