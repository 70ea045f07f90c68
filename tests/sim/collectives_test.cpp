#include <boost/test/unit_test.hpp>

#include "tests/support/specs.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(collectives_tests)

namespace {

// Three ranks. Rank r holds [[1, 2], [3, 4], [5, 6]] + 10 r. Gives every rank's result, in turn.
std::vector<double> results_of(const std::string& call, const std::string& type = "float64") {
  const std::string yaml = text(R"yaml(
    mesh: [a: 3]
    dtype: {1}
    model:
      - y:
          local:
            - x: tensor([[1.0, 2], [3, 4], [5, 6]]) + 10 * rank(a)
            - got: cast(flatten({0}), float)
            - padded: pad(got, [0, 18 - len(got)], value=-7)
          out: [a]
          reference: zeros([54])
    )yaml",
                                call, type);
  std::vector<double> values = values_in(saved_tensors(yaml, {}, true), "0/y");
  std::erase(values, -7);
  return values;
}

using Values = std::vector<double>;

Values thrice(const Values& values) {
  Values all;
  for (int i = 0; i < 3; ++i) all.insert(all.end(), values.begin(), values.end());
  return all;
}

}  // namespace

BOOST_AUTO_TEST_CASE(all_reduce_in_each_type_and_op) {
  for (const char* type : {"float64", "float32", "bfloat16", "float16"}) {
    BOOST_TEST(results_of("all_reduce(x, a)", type) == thrice({33, 36, 39, 42, 45, 48}));
    BOOST_TEST(results_of("all_reduce(x, a, op=avg)", type) == thrice({11, 12, 13, 14, 15, 16}));
    BOOST_TEST(results_of("all_reduce(x, a, op=max)", type) == thrice({21, 22, 23, 24, 25, 26}));
    BOOST_TEST(results_of("all_reduce(x, a, op=min)", type) == thrice({1, 2, 3, 4, 5, 6}));
  }
}

// Rank 0 holds a number from which on its type has only even ones, and each other rank a one. So
// what the sum has beyond that number shows the order, and adding rank by rank would give 0.
BOOST_AUTO_TEST_CASE(a_sum_is_pairwise_at_any_size) {
  const auto beyond_first = [](int ranks, const std::string& type, int first, int length) {
    const std::string yaml = text(R"yaml(
      mesh: [a: {0}]
      dtype: {1}
      model:
        - y:
            local:
              - x: where(rank(a) == 0, ones([{3}]) * {2}, ones([{3}]))
              - got: all_reduce(x, a)[-3:] - {2}
            out: [a]
            reference: zeros([3 * {0}])
      )yaml",
                                  ranks, type, first, length);
    return values_in(saved_tensors(yaml, {}, true), "0/y");
  };
  for (const int length : {5, 40001}) {
    for (const auto& [type, first] : {std::pair("float32", 1 << 24), {"bfloat16", 1 << 8}}) {
      BOOST_TEST(beyond_first(3, type, first, length) == Values(9, 2));
      // Ties go to the even neighbour: 0 + 1 is 0, and then 2 and 4 are added.
      BOOST_TEST(beyond_first(8, type, first, length) == Values(24, 6));
      // 2 + 3 is 4, and then 6 is added.
      BOOST_TEST(beyond_first(12, type, first, length) == Values(36, 10));
    }
  }
}

// As NCCL's do, which use fmax and fmin. Row r is NaN on rank r, and 99 stands for a NaN.
BOOST_AUTO_TEST_CASE(a_maximum_or_minimum_skips_a_nan_unless_every_rank_has_one) {
  const auto shown = [](const std::string& call) {
    return text("where({0} == {0}, {0}, 99)", call);
  };
  const std::string some = "where(arange(3)[:, None] == rank(a), log(-x), x)";
  for (const char* type : {"float64", "float32", "bfloat16", "float16"}) {
    BOOST_TEST(results_of(shown(text("all_reduce({}, a, op=max)", some)), type) ==
               thrice({21, 22, 23, 24, 15, 16}));
    BOOST_TEST(results_of(shown(text("reduce_scatter({}, a, op=min)", some)), type) ==
               Values({11, 12, 3, 4, 5, 6}));
    BOOST_TEST(results_of(shown(text("all_reduce({}, a)", some)), type) == Values(18, 99));
    BOOST_TEST(results_of(shown("all_reduce(log(-x), a, op=max)"), type) == Values(18, 99));
  }
}

BOOST_AUTO_TEST_CASE(an_average_of_integers_rounds_toward_zero) {
  BOOST_TEST(results_of("all_reduce(tensor([1, -1]) * rank(a) ** 2, a, op=avg)") ==
             thrice({1, -1}));
}

BOOST_AUTO_TEST_CASE(all_gather_joins_in_rank_order_along_any_dim) {
  BOOST_TEST(results_of("all_gather(x[:1], a)") == thrice({1, 2, 11, 12, 21, 22}));
  BOOST_TEST(results_of("all_gather(x[:2, :1], a, dim=1)") == thrice({1, 11, 21, 3, 13, 23}));
  BOOST_TEST(results_of("all_gather(x[:0], a)").empty());
}

BOOST_AUTO_TEST_CASE(reduce_scatter_and_split_cut_as_chunk_does) {
  BOOST_TEST(results_of("reduce_scatter(x, a)") == Values({33, 36, 39, 42, 45, 48}));
  BOOST_TEST(results_of("reduce_scatter(x, a, dim=1, op=max)") == Values({21, 23, 25, 22, 24, 26}));
  BOOST_TEST(results_of("split(x, a, dim=1)") == Values({1, 3, 5, 12, 14, 16}));
}

BOOST_AUTO_TEST_CASE(all_to_all_with_equal_uneven_and_given_parts) {
  BOOST_TEST(results_of("all_to_all(x, a, 0, 1)") ==
             Values({1, 2, 11, 12, 21, 22, 3, 4, 13, 14, 23, 24, 5, 6, 15, 16, 25, 26}));
  BOOST_TEST(results_of("all_to_all(x[:1], a, 1, 0)") == Values({1, 11, 21, 2, 12, 22}));
  BOOST_TEST(results_of("all_to_all(x[:, 0], a, 0, 0, send_sizes=[2, 0, 1], recv_sizes=[[2, 0, "
                        "1][rank(a)]] * 3)") == Values({1, 3, 11, 13, 21, 23, 5, 15, 25}));
}

BOOST_AUTO_TEST_CASE(rooted_calls_and_transfers) {
  BOOST_TEST(results_of("broadcast(x[0], a, root=2)") == thrice({21, 22}));
  BOOST_TEST(results_of("reduce(x[0], a, root=1)") == Values({1, 2, 33, 36, 21, 22}));
  BOOST_TEST(results_of("shift(x[0], a)") == Values({21, 22, 1, 2, 11, 12}));
  BOOST_TEST(results_of("shift(x[0], a, by=-1)") == Values({11, 12, 21, 22, 1, 2}));
  BOOST_TEST(results_of("[send(x[0], a, 2) if rank(a) == 0 else x[1], recv([2], a, 0) if rank(a) "
                        "== 2 else x[2]][1]") == Values({5, 6, 15, 16, 1, 2}));
  BOOST_TEST(results_of("group(send(x[0], a, 2 - rank(a)), recv([2], a, 2 - rank(a)))[1]") ==
             Values({21, 22, 11, 12, 1, 2}));
  BOOST_TEST(results_of("barrier(a)") == Values({0, 0, 0}));
}

BOOST_AUTO_TEST_CASE(a_list_of_axes_numbers_its_ranks_as_written) {
  const TensorFile saved = saved_tensors(R"yaml(
    mesh: [a: 2, b: 3]
    model:
      - y:
          local:
            - own: tensor([rank([a, b])])
            - both: cat([all_gather(own, [a, b]), all_gather(own, [b, a])])
          reference: zeros([12])
    )yaml",
                                         {}, true);
  BOOST_TEST(values_in(saved, "0/y") == Values({0, 1, 2, 3, 4, 5, 0, 3, 1, 4, 2, 5}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
