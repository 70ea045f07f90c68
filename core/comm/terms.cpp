#include "core/comm/terms.hpp"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "core/base/text.hpp"
#include "core/mesh/placement.hpp"

namespace shardcheck {
namespace {

constexpr int64_t greatest_count = int64_t{1} << 61;

std::string without_prefix(std::string_view name) {
  return lower_case(name.substr(name.rfind('.') + 1));
}

template <class Value>
bool known_and_unequal(const std::optional<Value>& a, const std::optional<Value>& b) {
  return a && b && *a != *b;
}

bool counts_differ(const CallTerms& a, const CallTerms& b) {
  if (a.counts_may_differ || b.counts_may_differ) return false;
  return known_and_unequal(a.common_count ? a.common_count : a.count,
                           b.common_count ? b.common_count : b.count) ||
         known_and_unequal(a.buffers.input, b.buffers.input) ||
         known_and_unequal(a.buffers.output, b.buffers.output) || a.sent != b.sent ||
         a.received != b.received;
}

bool differ_in(CallTerm term, const CallTerms& a, const CallTerms& b) {
  switch (term) {
    case CallTerm::kind:
      return known_and_unequal(a.kind, b.kind) && !(a.is_transfer() && b.is_transfer());
    // Libraries make a barrier out of a call on a buffer of their own choosing.
    case CallTerm::type: return a.info().has_data && known_and_unequal(a.dtype, b.dtype);
    case CallTerm::count: return a.info().has_data && counts_differ(a, b);
    case CallTerm::op: return known_and_unequal(a.op, b.op);
    case CallTerm::root: return known_and_unequal(a.root, b.root);
    case CallTerm::numbering: return a.numbering != b.numbering;
  }
  return false;
}

}  // namespace

ElementType type_named(std::string_view name) {
  if (const std::optional<DType> known = parse_dtype(name)) return *known;
  OtherType other{without_prefix(name)};
  // Each name has its bits: `int32`, `float8_e5m2`.
  if (const size_t digit = other.spelling.find_first_of("123456789"); digit != std::string::npos) {
    const int64_t bits = std::strtol(other.spelling.c_str() + digit, nullptr, 10);
    other.bytes = std::clamp<int64_t>(bits / 8, 1, 16);
  }
  other.is_integer = other.spelling.find("int") != std::string::npos;
  // Another library's prefix may hide one of our own names, as in `paddle.float32`.
  const std::optional<DType> bare = parse_dtype(other.spelling);
  if (bare && to_string(*bare) == other.spelling) return *bare;
  return other;
}

CallReduction reduction_named(std::string_view name) {
  if (const std::optional<Reduction> known = parse_reduction(name)) return *known;
  return OtherName{without_prefix(name)};
}

int64_t size_of(const ElementType& type) {
  const DType* known = std::get_if<DType>(&type);
  return known ? size_of(*known) : std::get<OtherType>(type).bytes;
}

bool is_integer(const ElementType& type) {
  const auto* other = std::get_if<OtherType>(&type);
  return other ? other->is_integer : is_integer(std::get<DType>(type));
}

const KindInfo& CallTerms::info() const {
  const Collective* known = kind ? std::get_if<Collective>(&*kind) : nullptr;
  return kind_info(known ? *known : Collective::other);
}

CallTerms CallTerms::essentials() const {
  return {.kind = kind, .dtype = dtype, .count = count, .op = op, .root = root};
}

void CallTerms::drop_equal_parts() {
  for (Shape* parts : {&sent, &received}) {
    const auto members = int64_t(parts->size());
    if (count && members > 0 && *count % members == 0 &&
        std::ranges::count(*parts, *count / members) == members)
      parts->clear();
  }
}

void CallTerms::add_to_bucket(const CallTerms& next) {
  const auto add = [](std::optional<int64_t>& own, std::optional<int64_t> more) {
    if (own && more) own = capped_sum(*own, *more);
  };
  add(count, next.count);
  add(buffers.input, next.buffers.input);
  add(buffers.output, next.buffers.output);
}

bool CallTerms::operator<(const CallTerms& other) const {
  // Numbers come first, as they are the quickest to compare and the likeliest to differ.
  const auto fields = [](const CallTerms& of) {
    return std::tie(of.buffers.input, of.buffers.output, of.count, of.common_count, of.root,
                    of.counts_may_differ, of.has_sizes_from_data, of.kind, of.dtype, of.op, of.sent,
                    of.received, of.numbering);
  };
  return fields(*this) < fields(other);
}

Shape unequal_parts(const Shape& shape, int dim, std::span<const int64_t> sizes, int members) {
  if (sizes.empty() && shape[dim] % members == 0) return {};
  const int64_t row = element_count(with_dim(shape, dim, 1));
  Shape counts(members);
  for (int i = 0; i < members; ++i) {
    counts[i] = row * (sizes.empty() ? chunk_of(shape[dim], members, i).length : sizes[i]);
  }
  return counts;
}

CallTerms terms_of(const Call& call, const TensorType& operand, const TensorType& result,
                   const Mesh& mesh) {
  const KindInfo& info = kind_info(call.kind);
  CallTerms terms{.kind = call.kind, .count = 0};
  if (info.has_data) {
    terms.dtype = result.dtype;
    terms.count = (info.counts_result() ? result : operand).count();
  }
  if (info.reduces) terms.op = call.op;
  if (info.root != RootMeaning::none) terms.root = call.peer;
  if (info.is_transfer) return terms;
  for (const int axis : call.axes) {
    if (mesh.size(axis) > 1) terms.numbering.push_back(axis);
  }
  if (call.planned_rows) {
    terms.count = element_count(with_dim(result.shape, call.concat_dim, *call.planned_rows));
    terms.counts_may_differ = terms.has_sizes_from_data = true;
    return terms;
  }
  const bool exchanges_parts = info.splits_operand && info.joins_result;
  if (!call.written) {
    if (exchanges_parts) {
      terms.common_count =
          element_count(with_dim(operand.shape, call.concat_dim, result.shape[call.concat_dim]));
    }
    return terms;
  }
  const int members = call.group_size(mesh);
  if (info.splits_operand)
    terms.sent = unequal_parts(operand.shape, call.split_dim, call.split_sizes, members);
  if (info.joins_result)
    terms.received = unequal_parts(result.shape, call.concat_dim, call.concat_sizes, members);
  if (exchanges_parts && !(terms.sent.empty() && terms.received.empty())) {
    // One side is unequal, so the members must be checked pair by pair: spell out the other.
    terms.counts_may_differ = true;
    if (terms.sent.empty()) terms.sent.assign(members, operand.count() / members);
    if (terms.received.empty()) terms.received.assign(members, result.count() / members);
  }
  return terms;
}

std::string to_string(const CallTerms& terms) {
  const KindInfo& info = terms.info();
  std::string words = terms.kind ? to_string(*terms.kind) : "a call";
  if (!info.has_data) return words;
  const auto& [input, output] = terms.buffers;
  const std::optional<int64_t> count = input ? input : output ? output : terms.count;
  if (count) {
    words += text(" of {} {}", *count, terms.dtype ? to_string(*terms.dtype) : "elements");
  } else if (terms.dtype) {
    words += text(" of {}", *terms.dtype);
  }
  if (output && output != count) words += text(" into {}", *output);
  if (count && !input && !output && info.counts_result()) words += " in all";
  if (terms.op) words += text(", op={}", *terms.op);
  if (terms.root)
    words += text(", {}={}", info.root == RootMeaning::distance ? "by" : "root", *terms.root);
  return words;
}

std::string_view to_string(CallTerm term) {
  constexpr std::array names{"kind", "type", "count", "op", "root", "the order of their axes"};
  static_assert(names.size() == usual_term_order.size());
  return names.at(size_t(term));
}

std::optional<CallTerm> first_difference(const CallTerms& a, const CallTerms& b,
                                         std::span<const CallTerm> order) {
  for (const CallTerm term : order) {
    if (differ_in(term, a, b)) return term;
  }
  return std::nullopt;
}

int64_t capped_product(int64_t a, int64_t b) {
  return b != 0 && a > greatest_count / b ? greatest_count : a * b;
}

int64_t capped_sum(int64_t a, int64_t b) {
  return std::min(std::min(a, greatest_count) + std::min(b, greatest_count), greatest_count);
}

}  // namespace shardcheck
