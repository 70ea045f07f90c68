#pragma once

#include <type_traits>
#include <variant>
#include <vector>

#include "core/ops/scalar.hpp"
#include "core/tensor/tensor.hpp"

namespace shardcheck {

/// The primitives. None holds a size: its result's type comes with it, so one op serves the whole
/// tensor and every piece. Operands may have any strides and may be empty. Arithmetic on the
/// two-byte types is done in float32 and rounded once.
///
/// For example, `x @ w` is Contract{{0, 1}, {1, 2}, {0, 2}}. One device runs it on float32[4, 6]
/// and float32[6, 8]; with the columns of `w` cut in two, each rank runs the same op on float32[4,
/// 6] and float32[6, 4], for a result of float32[4, 4].
///
/// Each says whether it `rounds`: whether a floating result may differ in its last places with the
/// device or the order of its terms. Each needs a kernel for every device, unless it is a View, and
/// its rules in compiler/ops/rules.hpp. Leaving any of these out fails to compile.
namespace op {

/// Elementwise, with broadcasting. Operands of any type are converted to `compute` (float64,
/// float32 or int64), and the value to the result's type; so `copy` is also the cast.
struct Map {
  Function function = Function::copy;
  DType compute = DType::float64;
  bool rounds() const { return function_info(function).rounds; }
  bool operator==(const Map&) const = default;
};

/// Removes `dims` (ascending) by sum, max or min, then divides by `divisor`.
struct Reduce {
  Reduction reduction = Reduction::sum;
  std::vector<int> dims;
  int64_t divisor = 1;
  bool rounds() const { return reduction == Reduction::sum; }
  bool operator==(const Reduce&) const = default;
};

/// An einsum of two operands of one type: the result's, unless they have 8 bits. Each label is in
/// two or three of the lists, once in each.
struct Contract {
  std::vector<int> left;
  std::vector<int> right;
  std::vector<int> result;
  static bool rounds() { return true; }
  bool operator==(const Contract&) const = default;
};

/// (x, w, groups): row n of `x` times the transpose of the matrix `w[groups[n]]`. With `sums_rows`,
/// it is the adjoint (a, b, groups), whose matrix e is the sum over the rows of group e of the
/// outer products of a[n] and b[n]. `groups` ascends. A row whose group is out of range is never
/// read, and gives zeros.
struct GroupedProduct {
  bool sums_rows = false;
  static bool rounds() { return true; }
  bool operator==(const GroupedProduct&) const = default;
};

/// (x, index), of one rank: `torch.gather`, broadcasting both on the other dims. An index out of
/// range gives zero.
struct Gather {
  int dim = 0;
  static bool rounds() { return false; }
  bool operator==(const Gather&) const = default;
};

/// (values, index): Gather's adjoint. Adds each value, in order, into zeros. `index` and the result
/// may be of size 1 on other dims; an index out of range is skipped.
struct ScatterAdd {
  int dim = 0;
  static bool rounds() { return true; }
  bool operator==(const ScatterAdd&) const = default;
};

struct Reshape {
  static bool rounds() { return false; }
  bool operator==(const Reshape&) const = default;
};

/// Result dim i is the operand's dim `sources[i]`, or for -1 a new dim along which it is repeated.
/// Dims left out have size 1. It serves permute, squeeze, unsqueeze and expand.
struct Arrange {
  std::vector<int> sources;
  static bool rounds() { return false; }
  bool operator==(const Arrange&) const = default;
};

struct Slice {
  int dim = 0;
  int64_t start = 0;
  int64_t step = 1;
  static bool rounds() { return false; }
  bool operator==(const Slice&) const = default;
};

/// Puts the operand where that Slice would read, and `value` elsewhere.
struct Pad {
  int dim = 0;
  int64_t start = 0;
  int64_t step = 1;
  double value = 0;
  static bool rounds() { return false; }
  bool operator==(const Pad&) const = default;
};

struct Concat {
  int dim = 0;
  static bool rounds() { return false; }
  bool operator==(const Concat&) const = default;
};

/// Sliding windows along `dim`, each laid along a new last dim: element (i, k) is the operand's
/// `i * step + k * dilation`. Convolution and pooling are built on it.
struct Unfold {
  int dim = 0;
  int64_t step = 1;
  int64_t dilation = 1;
  static bool rounds() { return false; }
  bool operator==(const Unfold&) const = default;
};

/// Unfold's adjoint: adds the windows into zeros.
struct Fold {
  int dim = 0;
  int64_t step = 1;
  int64_t dilation = 1;
  static bool rounds() { return true; }
  bool operator==(const Fold&) const = default;
};

struct Cumsum {
  int dim = 0;
  bool reverse = false;
  static bool rounds() { return true; }
  bool operator==(const Cumsum&) const = default;
};

/// The indices of the largest or smallest elements along `dim`, in order, as many as the result
/// holds. The lowest index wins a tie, and NaN is larger than every number.
struct TopIndices {
  int dim = 0;
  bool largest = true;
  static bool rounds() { return false; }
  bool operator==(const TopIndices&) const = default;
};

/// `real` everywhere in a floating result, else `integer`.
struct Full {
  double real = 0;
  int64_t integer = 0;
  static bool rounds() { return false; }
  bool operator==(const Full&) const = default;
};

/// 0, 1, 2... in one dim of int64.
struct Iota {
  static bool rounds() { return false; }
  bool operator==(const Iota&) const = default;
};

struct Literal {
  Tensor values;  ///< On the host.
  static bool rounds() { return false; }
  bool operator==(const Literal&) const = default;
};

enum class Distribution : uint8_t { normal, uniform };

/// `shift + scale * draw`, with draws from core/ops/random.hpp. The operands are the training step
/// and, optionally, each element's index; without it, elements are numbered row-major. An int64
/// result is rounded down.
struct Random {
  Distribution distribution = Distribution::uniform;
  uint64_t key = 0;
  double shift = 0;
  double scale = 1;
  static bool rounds() { return false; }
  bool operator==(const Random&) const = default;
};

/// A copy of int64 indices. Every device refuses any that is not in [0, limit).
struct CheckRange {
  int64_t limit = 0;
  static bool rounds() { return false; }
  bool operator==(const CheckRange&) const = default;
};

template <class Primitive, class... Listed>
concept OneOf = (std::is_same_v<Primitive, Listed> || ...);

/// A primitive that only looks at its operand in another way, and so needs no kernel.
template <class Primitive>
concept View = OneOf<Primitive, Reshape, Arrange, Slice, Unfold>;

}  // namespace op

using Op = std::variant<op::Map, op::Reduce, op::Contract, op::GroupedProduct, op::Gather,
                        op::ScatterAdd, op::Reshape, op::Arrange, op::Slice, op::Pad, op::Concat,
                        op::Unfold, op::Fold, op::Cumsum, op::TopIndices, op::Full, op::Iota,
                        op::Literal, op::Random, op::CheckRange>;

bool is_view(const Op& op);

/// Whether `op` rounds when it makes a result of type `to` from a first operand of type `from`.
bool rounds(const Op& op, DType from, DType to);

/// Equal ops give equal numbers. It tells apart the ops that differ by rank.
size_t hash_of(const Op& op);

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace shardcheck
