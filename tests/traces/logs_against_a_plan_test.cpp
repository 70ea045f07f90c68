#include <boost/test/unit_test.hpp>

#include "tests/traces/log_lines.hpp"

using namespace shardcheck;
using namespace shardcheck::testing;

BOOST_AUTO_TEST_SUITE(logs_against_a_plan)

namespace {

// Each of two ranks makes the calls of `steps` on its 32 float32.
std::string plan_of(const std::vector<std::string>& steps) {
  std::string spec = "mesh: [tp: 2]\ndtype: float32\ninputs:\n  x: normal([8, 4])\nmodel:\n";
  for (size_t i = 0; i < steps.size(); ++i)
    spec += text("  - y{0}:\n      local:\n        - out{0}: {1}\n", i, steps[i]);
  return spec;
}

Result both_make(const Calls& calls, const std::string& spec, const std::string& banner = {}) {
  return trace_log(banner + log_of_pair([&](int) { return calls; }), spec);
}

}  // namespace

BOOST_AUTO_TEST_CASE(old_releases_count_the_bytes_of_all_gathers_and_broadcasts) {
  const std::string spec = plan_of(
      {"all_gather(x, tp, dim=0, backward=none)", "broadcast(x, tp, root=1, backward=none)"});
  const auto step = [](int bytes) {
    return Calls{{.name = "AllGather", .count = bytes, .dtype = 0},
                 {.name = "Broadcast", .count = 32 * 4, .root = 1, .dtype = 0}};
  };
  CHECK_VERDICT(both_make(step(32 * 4), spec), "pass");
  CHECK_VERDICT(both_make(step(32 * 4), spec, "NCCL version 2.21.5+cuda12.4\n"), "pass");
  CHECK_VERDICT(both_make(step(32 * 4), spec, "NCCL version 2.22.3+cuda12.4\n"), "sequence 0 1");
  CHECK_VERDICT(both_make(step(32 * 2), spec), "sequence 0 1");
  // One of another size is not start-up, though it is of integers.
  Calls late = step(32 * 4);
  late.insert(late.begin(), step(32 * 2)[0]);
  CHECK_VERDICT(both_make(late, spec), "sequence 0 1");
  late[0].count = 8;
  CHECK_VERDICT(both_make(late, spec), "pass");
}

BOOST_AUTO_TEST_CASE(an_all_to_all_may_be_logged_as_its_sends_and_receives) {
  const std::string spec = plan_of({"all_to_all(x, tp, split_dim=0, concat_dim=1)"});
  const auto parts = [](int count) {
    Calls calls;
    for (const int peer : {0, 1}) {
      for (const char* name : {"Send", "Recv"})
        calls.push_back({.name = name, .count = count, .root = peer});
    }
    return calls;
  };
  CHECK_VERDICT(both_make(parts(16), spec), "pass");
  CHECK_VERDICT(both_make({{.name = "AlltoAll", .count = 16}}, spec), "pass");
  BOOST_TEST(verdict_of(both_make(parts(32), spec)).starts_with("sequence"));
}

BOOST_AUTO_TEST_CASE(the_sum_of_one_float_may_be_a_barrier) {
  const Logged one{.count = 1};
  const Logged whole{.count = 32};
  const std::string reduce = "all_reduce(x, tp, backward=identity)";
  CHECK_VERDICT(
      both_make({one, whole, one, one, whole, {.count = 1, .dtype = 1}}, plan_of({reduce})),
      "pass");
  CHECK_VERDICT(both_make({one, one}, plan_of({reduce})), "sequence 0 1");
  CHECK_VERDICT(both_make({whole, {.count = 1, .op = 2}}, plan_of({reduce})), "sequence 0 1");
  const std::string with_loss = plan_of({reduce, "all_reduce(sum(x), tp, backward=identity)"});
  CHECK_VERDICT(both_make({one, whole, one, one, whole, one}, with_loss), "pass");
  CHECK_VERDICT(both_make({whole, whole}, with_loss), "sequence 0 1");
}

BOOST_AUTO_TEST_SUITE_END()
