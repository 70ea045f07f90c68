// Each pass, held against text that is worked out from the rules in docs/placement.md.
#include "core/base/files.hpp"
#include "tests/compiler/printed.hpp"
#include "tests/support/program.hpp"

namespace shardcheck::testing {
BOOST_AUTO_TEST_SUITE(passes_tests)

namespace {

constexpr const char* one_product = R"yaml(
  vars: {columns: 8}
  mesh: [tp: 2]
  inputs:
    x: normal([4, 6])
  params:
    w: normal([6, columns])
  model:
    - y: x @ w
  place: {w: {tp: shard(0)}, y: {tp: replicate}}
)yaml";

// The gradients are ready in the order c, b, a, and have 64, 48 and 32 bytes.
constexpr const char* three_params = R"yaml(
  mesh: [dp: 2]
  inputs:
    x: normal([2, 1])
  params:
    a: normal([4])
    b: normal([6])
    c: normal([8])
  model:
    - p: sum(x * a)
    - q: sum(x * b)
    - r: sum(x * c)
    - loss: p + q + r
  place: {x: {dp: shard(0)}}
  sharding: {axis: dp, level: 0, bucket: 0}
  train: {}
)yaml";

}  // namespace

BOOST_AUTO_TEST_CASE(a_graph_has_whole_tensors_and_no_collectives) {
  const Spec spec = spec_of(R"yaml(
    mesh: [tp: 2]
    inputs:
      x: normal([4, 6])
    params:
      w: normal([6, 8])
    model:
      - y: relu(x @ w)
    place: {w: {tp: shard(1)}}
  )yaml");
  CHECK_PRINTS(graph_text(spec), R"(
    prologue:
      %0 = param 1 {tp: shard(1)} : float64[6, 8]
      %1 = input 0 replicated : float64[4, 6]
    forward:
      %2 = enter %0 : float64[6, 8]
      %3 = contract ab,bc->ac %1 %2 : float64[4, 8]  # y: matmul
      %4 = relu %3 : float64[4, 8]  # y: relu
      %5 = named %4 : float64[4, 8]
      observe y %5
  )");
}

BOOST_AUTO_TEST_CASE(the_backward_pass_is_more_nodes_in_the_reverse_order) {
  const Spec spec = spec_of(R"yaml(
    params:
      w: normal([3])
    model:
      - loss: sum(exp(w))
    train: {}
  )yaml");
  CHECK_PRINTS(graph_text(spec), R"(
    prologue:
      %0 = param 0 replicated : float64[3]
    forward:
      %1 = enter %0 : float64[3]
      %2 = exp %1 : float64[3]  # loss: exp
      %3 = sum dims=[0] %2 : float64[]  # loss: sum
      %4 = named %3 : float64[]
      observe loss %4
    backward:
      %6 = full 1 : float64[]  # loss: full
      %7 = gradient_sum %6 : float64[]
      observe grad(loss) %7
      %9 = gradient_sum %7 : float64[]
      %10 = arrange [-1] %9 : float64[3]  # loss: sum_grad
      %11 = gradient_sum %10 : float64[3]
      %12 = result_of %2 : float64[3]  # loss: exp_grad
      %13 = mul %11 %12 : float64[3]  # loss: exp_grad
      %14 = gradient_sum %13 : float64[3]
      %15 = accumulate %14 : float64[3]
    epilogue:
      %16 = total replicated %15 : float64[3]
      observe grad(w) %16
  )");
}

BOOST_AUTO_TEST_CASE(cutting_a_weights_rows_cuts_the_inputs_columns_and_leaves_a_sum) {
  CHECK_PRINTS(printed_programs(one_product), R"(
    ranks 0-1
    setup:
      %0 = feed 1 {tp: shard(0)} : float64[3, 8]
    step:
      %1 = feed 0 replicated : float64[4, 6]
      %2 = take_piece dim=1 over=tp %1 : float64[4, 3]
      # y: matmul
      %3 = contract ab,bc->ac %2 %0 : float64[4, 8]
      %4 = all_reduce(tp) sum %3 : float64[4, 8]
      observe y %4
  )");
}

BOOST_AUTO_TEST_CASE(a_sum_that_is_wanted_as_a_shard_is_scattered) {
  CHECK_PRINTS(lines_with("(tp)", printed_programs(one_product, {"place.y.tp=shard(0)"})),
               "% = reduce_scatter(tp) sum dim=0 % : float64[2, 8]");
}

BOOST_AUTO_TEST_CASE(ranks_with_unequal_pieces_get_programs_of_their_own) {
  CHECK_PRINTS(printed_programs(one_product, {"vars.columns=5", "place.w.tp=shard(1)"}), R"(
    rank 0
    setup:
      %0 = feed 1 {tp: shard(1)} : float64[6, 3]
    step:
      %1 = feed 0 replicated : float64[4, 6]
      # y: matmul
      %2 = contract ab,bc->ac %1 %0 : float64[4, 3]
      %3 = all_gather(tp) dim=1 %2 : float64[4, 5]
      observe y %3
    rank 1
    setup:
      %0 = feed 1 {tp: shard(1)} : float64[6, 2]
    step:
      %1 = feed 0 replicated : float64[4, 6]
      # y: matmul
      %2 = contract ab,bc->ac %1 %0 : float64[4, 2]
      %3 = all_gather(tp) dim=1 %2 : float64[4, 5]
      observe y %3
  )");
}

BOOST_AUTO_TEST_CASE(a_stage_sends_what_the_next_one_uses) {
  const char* two_stages = R"yaml(
    mesh: [pp: 2]
    inputs:
      x: normal([3])
    model:
      - a: exp(x)
      - b: sin(a)
    pipeline: {axis: pp, split: [b]}
  )yaml";
  CHECK_PRINTS(printed_programs(two_stages), R"(
    rank 0
    step:
      %0 = feed 0 replicated : float64[3]
      # a: exp
      %1 = exp %0 : float64[3]
      observe a %1
      %2 = send(pp) peer=1 %1 : float64[3]
    rank 1
    step:
      %0 = recv(pp) peer=0 : float64[3]
      # b: sin
      %1 = sin %0 : float64[3]
      observe b %1
  )");
}

BOOST_AUTO_TEST_CASE(a_bucket_of_gradients_closes_once_it_has_its_bytes) {
  const auto calls = [](const char* bucket) {
    return lines_with("(dp)", printed_programs(three_params, {bucket}));
  };
  CHECK_PRINTS(calls("sharding.bucket=64"), R"(
    % = all_reduce(dp) sum % : float64[8]
    % = all_reduce(dp) sum & % : float64[6]
    % = all_reduce(dp) sum % : float64[4]
  )");
  CHECK_PRINTS(calls("sharding.bucket=65"), R"(
    % = all_reduce(dp) sum & % : float64[8]
    % = all_reduce(dp) sum % : float64[6]
    % = all_reduce(dp) sum % : float64[4]
  )");
}

// `unused` is updated, and could be gathered, before the gradient of `w` is summed over tp.
BOOST_AUTO_TEST_CASE(a_bucket_does_not_close_in_the_middle_of_another) {
  const std::string printed = printed_programs(R"yaml(
    mesh: [dp: 2, tp: 2]
    inputs:
      ids: randint([2, 2], 0, 2)
    params:
      unused: normal([3])
      w: normal([2, 2])
    model:
      - loss: sum(embedding(ids, w))
    place: {ids: {dp: shard(0), tp: shard(0)}}
    sharding: {axis: dp, level: 1, bucket: 100}
    runtime: {streams: 2}
    train: {optimizer: "sgd(lr=0.05, momentum=0.5)"}
  )yaml");
  const std::vector<std::string> lines = split(printed, '\n');
  const auto call_of = [](const std::string& line) { return split(trimmed(line), ' ').at(2); };
  BOOST_TEST(printed.find(" & ") != std::string::npos);
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    if (lines[i].find(" & ") != std::string::npos)
      BOOST_TEST(call_of(lines[i + 1]) == call_of(lines[i]));
  }
}

// `a` and `b` have 80 bytes together.
BOOST_AUTO_TEST_CASE(a_bucket_of_params_is_gathered_in_one_group) {
  const std::string printed = printed_programs(
      three_params, {"sharding.level=3", "sharding.bucket=80", "sharding.keep_gathered=true"});
  CHECK_PRINTS(lines_with("all_gather", printed), R"(
    % = all_gather(dp) dim=0 & % : float64[4]
    % = all_gather(dp) dim=0 % : float64[6]
    % = all_gather(dp) dim=0 % : float64[8]
  )");
}

BOOST_AUTO_TEST_CASE(a_recomputed_step_runs_again_and_its_gradient_reads_the_new_values) {
  const char* recomputed = R"yaml(
    params:
      w: normal([3])
    model:
      - h: sin(exp(w))
      - loss: sum(h)
    train: {recompute: [h]}
  )yaml";
  CHECK_PRINTS(printed_programs(recomputed), R"(
    rank 0
    setup:
      %0 = feed 0 replicated : float64[3]
    step:
      # h: exp
      %1 = exp %0 : float64[3]
      # h: sin
      %2 = sin %1 : float64[3]
      observe h %2
      # loss: sum
      %3 = sum dims=[0] %2 : float64[]
      observe loss %3
      # loss: full
      %4 = full 1 : float64[]
      observe grad(loss) %4
      # loss: sum_grad
      %5 = arrange [-1] %4 : float64[3]
      # h: exp
      %6 = exp %0 : float64[3]
      # h: sin
      %7 = sin %6 : float64[3]
      observe grad(h) %5
      # h: sin_grad
      %8 = cos %6 : float64[3]
      %9 = mul %5 %8 : float64[3]
      # h: exp_grad
      %10 = mul %9 %6 : float64[3]
      %11 = accumulate %10 : float64[3]
      observe grad(w) %11
  )");
}

BOOST_AUTO_TEST_CASE(a_recomputed_block_makes_its_call_again_in_the_backward_phase) {
  const Compiled compiled = compile(spec_of(R"yaml(
    mesh: [tp: 2]
    params:
      w: normal([3])
    model:
      - h:
          local:
            - mean: all_reduce(w, tp, op=avg, backward=identity)
      - loss: sum(h)
    train: {recompute: [h]}
  )yaml"));
  std::vector<std::string> phases;
  for (const Instruction& instruction : compiled.mesh.program(0).instructions) {
    if (instruction.call())
      phases.emplace_back(to_string(compiled.mesh.origins[instruction.origin].phase));
  }
  BOOST_TEST(join(phases, " ") == "forward backward");
}

BOOST_AUTO_TEST_CASE(the_architecture_page_shows_what_its_spec_prints) {
  const std::string page = read_file(source_path("docs/architecture.md"), size_t{1} << 20);
  const size_t start = page.find("# row-parallel.yaml");
  const Spec spec = spec_of(page.substr(start, page.find("```", start) - start));
  const Compiled compiled = compile(spec);
  for (const std::string& printed :
       {graph_text(spec), to_string(compiled.mesh), to_string(compiled.reference)})
    CHECK_CONTAINS(page, "```text\n" + printed + "```");
}

BOOST_AUTO_TEST_CASE(a_rank_with_an_error_after_a_call_halts) {
  CHECK_PRINTS(lines_with("halt", printed_programs(R"yaml(
    mesh: [tp: 2]
    model:
      - y:
          local:
            - all: all_gather(ones([4]), tp)
            - wrong: all + ones([4])
          reference: ones([4])
  )yaml")),
               "halt");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace shardcheck::testing
