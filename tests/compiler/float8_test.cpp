#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(float8_tests)

namespace {

const std::string scaled = R"yaml(
  vars: {hidden: 16, tile: 4}
  mesh: [dp: 2, tp: 2]
  inputs:
    x: normal([8, hidden])
  params:
    w: normal([hidden, hidden])
  model:
    - tiles: unflatten(x @ w, 1, [-1, tile])
    - scale: detach(amax(abs(tiles), -1, keepdim=true)) / 448
    - stored: cast(tiles / scale, float8_e4m3fn)
    - whole: stored
    - loss: mean(sin(whole * scale))
  place: {x: {dp: shard(0)}, w: {tp: shard(1)}, whole: {tp: replicate}}
  train: {microbatches: 2}
)yaml";

bool notes_cut_tiles(const Sets& sets) {
  const Result result = run_spec(scaled, sets);
  CHECK_PASSES(result);
  return join(result.verdict.notes, "").find("cut the tiles") != std::string::npos;
}

}  // namespace

BOOST_AUTO_TEST_CASE(only_tiles_that_a_shard_cuts_get_a_note) {
  BOOST_TEST(!notes_cut_tiles({}));
  BOOST_TEST(notes_cut_tiles({"vars.hidden=12"}));
  BOOST_TEST(notes_cut_tiles({"vars.tile=16"}));
}

BOOST_AUTO_TEST_CASE(an_element_travels_at_its_true_bytes) {
  for (const auto& [type, bytes] : {std::pair("float8_e5m2", 1), {"int32", 4}}) {
    const Result result =
        plan_spec(scaled, {text("replace={{stored: \"cast(tiles / scale, {})\"}}", type)});
    const auto& ops = program_of(result, 0).ops;
    BOOST_TEST(std::ranges::find(ops, Collective::all_gather, &ListedOp::call)->bytes ==
               2 * 16 * bytes);
  }
}

BOOST_AUTO_TEST_CASE(
    a_partial_sum_is_reduced_before_it_is_rounded_and_the_gradient_is_not_rounded) {
  const Sets sets{"replace={stored: \"cast(tiles, float8_e4m3fn)\", loss: sum(whole) / 3000}",
                  "place.w={tp: shard(0)}", "train.microbatches=1"};
  CHECK_PASSES(run_spec(scaled, sets));
  const Result doubled = run_spec(scaled, {"replace={loss: {in: {whole: {dp: replicate}}, local: "
                                           "[a: sum(whole) * (1 + size(tp) / 1e6)]}}",
                                           "train.microbatches=1"});
  BOOST_TEST(doubled.verdict.status == Status::fail, "8 bits must not loosen the bounds");
  const TensorFile saved = saved_tensors(
      "params: {w: \"ones([1])\"}\nmodel: [loss: \"sum(cast(w, float8_e4m3fn)) / 3000\"]\ntrain: "
      "{}");
  BOOST_TEST(values_in(saved, "0/grad(w)")[0] == 1.0 / 3000);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
