#include <boost/test/unit_test.hpp>

#include "core/base/text.hpp"
#include "core/comm/terms.hpp"

namespace shardcheck::testing {

BOOST_AUTO_TEST_SUITE(call_terms)

namespace {

CallTerms summing(int64_t count, DType dtype = DType::float32) {
  return {.kind = Collective::all_reduce, .dtype = dtype, .count = count, .op = Reduction::sum};
}

std::string difference_of(const CallTerms& a, const CallTerms& b) {
  const std::optional<CallTerm> term = first_difference(a, b);
  BOOST_TEST((term == first_difference(b, a)));
  return term ? std::string(to_string(*term)) : "none";
}

}  // namespace

BOOST_AUTO_TEST_CASE(specs_and_records_each_name_the_kinds_that_their_manuals_list) {
  for (const char* name : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast",
                           "reduce", "barrier", "send", "recv"}) {
    BOOST_TEST(to_string(parse_collective(name).value()) == name);
    BOOST_TEST(to_string(parse_recorded_kind(name).value()) == name);
  }
  BOOST_TEST((parse_collective("shift") && !parse_recorded_kind("shift")));
  for (const char* name : {"gather", "scatter"})
    BOOST_TEST((!parse_collective(name) && parse_recorded_kind(name)));
  for (const std::string_view name : {to_string(Collective::other), std::string_view()})
    BOOST_TEST((!parse_collective(name) && !parse_recorded_kind(name)));
}

// The factors are those of PERFORMANCE.md in nccl-tests, for 4 ranks.
BOOST_AUTO_TEST_CASE(bytes_sent_are_the_buffer_times_the_bus_bandwidth_factor) {
  using enum Collective;
  for (const auto& [kind, factor] : {std::pair(all_reduce, 1.5),
                                     {all_gather, 0.75},
                                     {reduce_scatter, 0.75},
                                     {broadcast, 1.0},
                                     {reduce, 1.0}}) {
    BOOST_TEST(kind_info(kind).bytes_sent(1000, 4) == 1000 * factor);
    BOOST_TEST(kind_info(kind).bytes_sent(1000, 1) == 0);
  }
  BOOST_TEST(kind_info(recv).bytes_sent(1000, 2) == 0);
}

BOOST_AUTO_TEST_CASE(buffers_are_those_that_pytorch_is_passed) {
  BOOST_TEST((kind_info(Collective::all_gather).buffers(12, 4) == BufferSizes{3, 12}));
  BOOST_TEST((kind_info(Collective::reduce_scatter).buffers(12, 4) == BufferSizes{12, 3}));
  BOOST_TEST((kind_info(Collective::all_to_all).buffers(12, 4) == BufferSizes{12, 12}));
  BOOST_TEST((kind_info(Collective::broadcast).buffers(12, 4) == BufferSizes{12, 12}));
}

BOOST_AUTO_TEST_CASE(a_shift_sends_to_the_member_that_receives_from_it) {
  BOOST_TEST(shift_peers(3, 1, 4).to == 0);
  BOOST_TEST(shift_peers(0, -1, 4).to == 3);
  for (int by = -7; by <= 7; ++by) {
    for (int index = 0; index < 3; ++index)
      BOOST_TEST(shift_peers(shift_peers(index, by, 3).to, by, 3).from == index);
  }
}

BOOST_AUTO_TEST_CASE(names_that_we_lack_keep_their_spelling) {
  BOOST_TEST((type_named("torch.bfloat16") == DType::bfloat16));
  BOOST_TEST((type_named("paddle.float32") == DType::float32));
  BOOST_TEST(to_string(type_named("torch.int32")) == "int32");
  BOOST_TEST(size_of(type_named("int32")) == 4);
  BOOST_TEST(size_of(type_named("float8_e5m2")) == 1);
  BOOST_TEST((is_integer(type_named("uint8")) && !is_integer(type_named("complex64"))));
  BOOST_TEST((reduction_named("ReduceOp.MAX") == Reduction::max));
  BOOST_TEST(to_string(reduction_named("ReduceOp.PRODUCT")) == "product");
  BOOST_TEST(difference_of({.dtype = type_named("int32")}, {.dtype = type_named("uint32")}) ==
             "type");
  BOOST_TEST(difference_of({.kind = OtherName{"fused"}}, {.kind = OtherName{"split"}}) == "kind");
  BOOST_TEST(difference_of({.kind = OtherName{"fused"}}, {.kind = OtherName{"fused"}}) == "none");
}

BOOST_AUTO_TEST_CASE(the_first_difference_is_the_first_in_the_order_given) {
  CallTerms other = summing(8, DType::float16);
  other.op = Reduction::max;
  BOOST_TEST(difference_of(summing(12), summing(12)) == "none");
  BOOST_TEST(difference_of(summing(12), other) == "type");
  BOOST_TEST(difference_of(summing(12, DType::float16), other) == "count");
  BOOST_TEST(difference_of(summing(8, DType::float16), other) == "op");
  const std::array order{CallTerm::root, CallTerm::op, CallTerm::type};
  BOOST_TEST((first_difference(summing(12), other, order) == CallTerm::op));
  other.kind = Collective::reduce;
  BOOST_TEST(difference_of(summing(12), other) == "kind");
}

BOOST_AUTO_TEST_CASE(a_term_that_is_not_known_agrees_with_anything) {
  BOOST_TEST(difference_of({}, summing(12)) == "none");
  BOOST_TEST(difference_of({.kind = Collective::all_reduce, .count = 12}, summing(12)) == "none");
  BOOST_TEST(difference_of({.buffers = {3, 12}}, {.buffers = {.input = 3}}) == "none");
  BOOST_TEST(difference_of({.buffers = {3, 12}}, {.buffers = {3, 9}}) == "count");
  // Zero is a count and a root like any other.
  BOOST_TEST(difference_of(summing(0), summing(12)) == "count");
  BOOST_TEST(difference_of({.root = 0}, {.root = 1}) == "root");
}

BOOST_AUTO_TEST_CASE(transfers_barriers_and_uneven_exchanges_need_not_be_equal) {
  using enum Collective;
  BOOST_TEST(difference_of({.kind = send, .count = 4}, {.kind = recv, .count = 4}) == "none");
  BOOST_TEST(difference_of({.kind = send, .count = 4}, {.kind = recv, .count = 5}) == "count");
  BOOST_TEST(difference_of({.kind = barrier, .count = 1}, {.kind = barrier, .count = 0}) == "none");
  BOOST_TEST(difference_of({.kind = all_to_all, .count = 4, .counts_may_differ = true},
                           {.kind = all_to_all, .count = 6}) == "none");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace shardcheck::testing
