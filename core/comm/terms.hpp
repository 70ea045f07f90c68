#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>

#include "core/comm/call.hpp"
#include "core/tensor/dtype.hpp"

// What a call says about itself, whether it comes from a program, a record, a dump or a log, and
// the one test of whether two calls agree.
//
// A term that the source does not give is empty, and agrees with anything. A dump shows no
// reduction, so its "all_reduce of 12 float32" agrees with a plan's "all_reduce of 12 float32,
// op=max". Against "all_reduce of 8 float16", its first difference is the type.
namespace shardcheck {

/// A name that other programs have and we lack, as the source spells it.
struct OtherName {
  std::string spelling;
  auto operator<=>(const OtherName&) const = default;
};

/// An element type that tensors here cannot have, such as `int16`.
struct OtherType {
  std::string spelling;
  int64_t bytes = 1;
  bool is_integer = false;
  auto operator<=>(const OtherType&) const = default;
};

using CallKind = std::variant<Collective, OtherName>;
using CallReduction = std::variant<Reduction, OtherName>;
using ElementType = std::variant<DType, OtherType>;

template <class Enum, class Other>
requires std::is_enum_v<Enum>
bool operator==(const std::variant<Enum, Other>& named, Enum known) {
  const Enum* own = std::get_if<Enum>(&named);
  return own && *own == known;
}

template <class Enum, class Other>
requires std::is_enum_v<Enum> std::string to_string(const std::variant<Enum, Other>& named) {
  const Enum* known = std::get_if<Enum>(&named);
  return known ? std::string(to_string(*known)) : std::get<Other>(named).spelling;
}

// For readers. Each takes any spelling, with or without a prefix such as `torch.`.
ElementType type_named(std::string_view name);
CallReduction reduction_named(std::string_view name);

int64_t size_of(const ElementType& type);
bool is_integer(const ElementType& type);

struct CallTerms {
  std::optional<CallKind> kind = {};
  std::optional<ElementType> dtype = {};
  std::optional<int64_t> count = {};  ///< Elements in the whole buffer, as nccl-tests counts it.
  BufferSizes buffers = {};           ///< What dumps and logs give in place of `count`.
  std::optional<CallReduction> op = {};
  /// A global rank in a record, and else a number in the group. For `shift`, its distance.
  std::optional<int> root = {};

  /// Elements sent to and received from each member. Empty if the parts are equal, or not known.
  Shape sent = {};
  Shape received = {};
  bool counts_may_differ = false;  ///< Other members may rightly have other counts and parts.

  // Only a program knows these.
  /// Elements over all members, where they hold unequal pieces of one tensor.
  std::optional<int64_t> common_count = {};
  bool has_sizes_from_data = false;  ///< So `count` is only what a plan expects.
  Axes numbering = {};               ///< The order of the axes, which numbers the members.

  /// The row of its kind, or of `Collective::other`.
  const KindInfo& info() const;
  bool is_transfer() const { return info().is_transfer; }

  /// Of the whole buffer; 0 if the count or the type is not known.
  int64_t bytes() const { return count && dtype ? *count * size_of(*dtype) : 0; }

  /// Only the kind, type, count, reduction and root, which every source has a way to give.
  CallTerms essentials() const;

  /// Empties the lists of parts that say no more than `count` does.
  void drop_equal_parts();

  /// Makes these the terms of a bucket that also holds `next`.
  void add_to_bucket(const CallTerms& next);

  bool operator==(const CallTerms&) const = default;
  bool operator<(const CallTerms& other) const;
};

/// A call with no operand takes its result's type for `operand`.
CallTerms terms_of(const Call& call, const TensorType& operand, const TensorType& result,
                   const Mesh& mesh);

/// The elements in each member's part of a dim, with `sizes` as in a Call. Empty if it is cut
/// evenly.
Shape unequal_parts(const Shape& shape, int dim, std::span<const int64_t> sizes, int members);

/// "all_reduce of 12 float32, op=sum", "all_gather of 3 float32 into 12"
std::string to_string(const CallTerms& terms);

enum class CallTerm : uint8_t { kind, type, count, op, root, numbering };

/// The word that completes "the ranks disagree in".
std::string_view to_string(CallTerm term);

inline constexpr std::array usual_term_order{CallTerm::kind, CallTerm::type, CallTerm::count,
                                             CallTerm::op,   CallTerm::root, CallTerm::numbering};

/// The first term of `order` that both calls give and that differs. A send and a receive are of one
/// kind, since they are the halves of one transfer.
std::optional<CallTerm> first_difference(const CallTerms& a, const CallTerms& b,
                                         std::span<const CallTerm> order = usual_term_order);

/// A file may claim any size, so counts of elements stop at a cap rather than overflow.
int64_t capped_product(int64_t a, int64_t b);
int64_t capped_sum(int64_t a, int64_t b);

}  // namespace shardcheck
