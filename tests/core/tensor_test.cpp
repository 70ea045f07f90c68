#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numeric>

#include "core/base/text.hpp"
#include "core/mesh/placement.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(tensor_tests)

namespace {

Tensor counting(const Shape& shape) {
  std::vector<int64_t> values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return tensor_of({DType::int64, shape}, values);
}

}  // namespace

BOOST_AUTO_TEST_CASE(every_two_byte_value_survives_a_round_trip) {
  int changed = 0;
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const float half = Float16{uint16_t(bits)}.widen();
    const float brain = BFloat16{uint16_t(bits)}.widen();
    changed += !std::isnan(half) && Float16::round(half).bits != bits ? 1 : 0;
    changed += !std::isnan(brain) && BFloat16::round(brain).bits != bits ? 1 : 0;
  }
  BOOST_TEST(changed == 0);
}

BOOST_AUTO_TEST_CASE(two_byte_types_round_to_nearest_even) {
  BOOST_TEST(BFloat16::round(1.F / 3).widen() == 0.333984375F);
  BOOST_TEST(BFloat16::round(257).widen() == 256);
  BOOST_TEST(BFloat16::round(259).widen() == 260);
  BOOST_TEST(Float16::round(2049).widen() == 2048);
  BOOST_TEST(Float16::round(2051).widen() == 2052);
  BOOST_TEST(Float16::round(65519).widen() == 65504);
  BOOST_TEST(std::isinf(Float16::round(65520).widen()));
  BOOST_TEST(Float16::round(0x1.8p-24F).widen() == 0x1p-23F);
  BOOST_TEST(Float16::round(0x1p-25F).widen() == 0);
  BOOST_TEST(std::isnan(Float16::round(NAN).widen()));
}

BOOST_AUTO_TEST_CASE(a_reshape_is_a_view_only_where_the_strides_allow) {
  const Tensor columns = counting({2, 3, 4}).narrow(2, {1, 2});
  BOOST_TEST(values_of<int64_t>(columns.reshaped({6, 2}).value()) ==
             std::vector<int64_t>({1, 2, 5, 6, 9, 10, 13, 14, 17, 18, 21, 22}));
  BOOST_TEST(columns.reshaped({3, 1, 2, 2}).has_value());
  BOOST_TEST(!columns.reshaped({2, 6}).has_value());
}

BOOST_AUTO_TEST_CASE(a_region_of_several_boxes_goes_out_and_back) {
  const Region region{{{2, 1}, {0, 1}}, {{0, 1}, {2, 2}}};
  const Tensor piece = take_region(counting({3, 4}), region);
  BOOST_TEST(values_of<int64_t>(piece) == std::vector<int64_t>({8, 10, 11, 0, 2, 3}));
  const Tensor whole = tensor_of({DType::int64, {3, 4}}, std::vector<int64_t>(12, -1));
  put_region(piece, region, whole);
  BOOST_TEST(values_of<int64_t>(whole) ==
             std::vector<int64_t>({0, -1, 2, 3, -1, -1, -1, -1, 8, -1, 10, 11}));
}

BOOST_AUTO_TEST_CASE(shards_are_cut_as_torch_chunk_cuts) {
  const auto lengths = [](int64_t size, const Mesh& mesh, const Cuts& cuts) {
    Shape all;
    for (int rank = 0; rank < mesh.rank_count(); ++rank)
      all.push_back(piece_length(size, cuts, mesh, rank));
    return all;
  };
  BOOST_TEST(lengths(5, {{"a"}, {4}}, {{0}}) == Shape({2, 2, 1, 0}));
  BOOST_TEST(lengths(5, {{"a", "b"}, {2, 2}}, {{0}, {1}}) == Shape({2, 1, 1, 1}));
  BOOST_TEST(lengths(5, {{"a", "b"}, {2, 2}}, {{1}, {0}}) == Shape({2, 1, 1, 1}));
  BOOST_TEST(lengths(7, {{"a", "b"}, {2, 3}}, {{1}, {0}}) == Shape({2, 2, 1, 1, 1, 0}));
}

BOOST_AUTO_TEST_CASE(a_zigzag_shard_holds_chunks_i_and_2n_minus_1_minus_i) {
  const Mesh mesh({"cp"}, {4});
  BOOST_TEST((piece_segments(16, {{0, 2, true}}, mesh, 1) == Segments{{2, 2}, {12, 2}}));
  BOOST_TEST((piece_segments(24, {{0, 3}}, mesh, 1) == Segments{{2, 2}, {10, 2}, {18, 2}}));
}

BOOST_AUTO_TEST_CASE(patterns_and_ranges_read_as_documented) {
  BOOST_TEST(matches("layers.*.w*", "layers.10.wq"));
  BOOST_TEST(!matches("layers.*", "layers.10.wq"));
  BOOST_TEST(matches("**.wq", "layers.10.wq"));
  BOOST_TEST(!matches(std::string(60, '*') + "a*a*a*a*c*b", std::string(200, 'a') + "b"));
  BOOST_TEST(rank_ranges({0, 1, 2, 3, 8}) == "ranks 0-3, 8");
  BOOST_TEST(rank_ranges({0, 8, 16, 24, 32, 40}) == "ranks 0, 8, ..., 40");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
