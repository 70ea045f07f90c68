#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(param_rules_tests)

namespace {

const std::string counting = R"yaml(
  mesh: [pp: 2, dp: 2]
  inputs:
    x: reshape(arange(16.0), [8, 2])
  modules:
    layer:
      args: [h]
      params: {w: "eye(2)", bias: "zeros([2])", other: "zeros([2])"}
      steps: [load: "sum(h > 4, 0)", out: 2 * h @ w]
  model:
    - layers: repeat(layer, 2, x)
    - loss: mean(layers)
  place: {x: {dp: shard(0)}}
  pipeline: {axis: pp, split: layers}
  train:
    optimizer: sgd(lr=0)
    microbatches: 2
    steps: 2
    params:
      layers.*.bias:
        state: {seen: "zeros([2])"}
        update: [next(seen): seen + 1, next(param): param + load + seen]
      layers.*.other: {update: [next(param): load]}
)yaml";

}  // namespace

// Of 0 to 15, five even and six odd numbers are above 4; doubled, six and seven are.
BOOST_AUTO_TEST_CASE(a_rule_sees_its_own_modules_steps_summed_over_ranks_and_microbatches) {
  CHECK_PASSES(run_spec(counting));
  const TensorFile saved = saved_tensors(counting, {}, true);
  for (const auto& [key, wanted] : {std::pair("1/layers.0.other", std::vector<double>{5, 6}),
                                    {"1/layers.1.bias", {6, 7}},
                                    {"2/layers.1.bias", {13, 15}}})
    BOOST_TEST(values_in(saved, key) == wanted, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(a_rule_that_cannot_hold_is_refused) {
  for (const auto& [set, cause] :
       {std::pair("train.params={w: {optimizer: muon}}", "matches no param"),
        {"train.params={layers.*.bias: {optimizer: muon}}", "muon is for matrices"},
        {"train.params={layers.*.w: {optimizer: muon}, layers.0.*: {optimizer: sgd}}",
         "matched by both"},
        {"train.params={layers.*.w: {update: [a: param]}}", "next(param)"},
        {"train.frozen=[layers.0.bias]", "is frozen"}})
    CHECK_CONTAINS(run_spec(counting, {"train.microbatches=1", set}).verdict.error.value().what(),
                   cause);
}

BOOST_AUTO_TEST_CASE(muon_on_each_shard_alone_is_explained_with_or_without_the_built_in_one) {
  const std::string bug = "specs/bugs/muon-orthogonalises-each-shard/bug.yaml";
  CHECK_CONTAINS(run_file(bug).at(0).verdict.findings.at(0).message(),
                 "orthogonalises the whole matrix");
  const Result alone = run_spec(R"yaml(
    mesh: [tp: 2]
    params: {w: "normal([4, 4])"}
    model: [loss: sum(sin(w))]
    place: {w: {tp: shard(0)}}
    train:
      params:
        w:
          update:
            - next(param):
                local: [g: grad(param), moved: param - g @ g.T @ g]
                out: {tp: shard(0)}
  )yaml");
  CHECK_CONTAINS(alone.verdict.findings.at(0).message(), "orthogonalises the whole matrix");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
