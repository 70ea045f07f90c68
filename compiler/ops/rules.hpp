#pragma once

#include "compiler/ops/factors.hpp"
#include "compiler/ops/primitives.hpp"
#include "core/base/error.hpp"

// Each primitive's sharding rule and gradient. They are defined beside its shape rule.
namespace shardcheck::rules {

Factors factors(const op::Map& map, const TypedNode& typed);
Factors factors(const op::Reduce& reduce, const TypedNode& typed);
Factors factors(const op::Contract& contract, const TypedNode& typed);
Factors factors(const op::GroupedProduct& product, const TypedNode& typed);
Factors factors(const op::Gather& gather, const TypedNode& typed);
Factors factors(const op::ScatterAdd& scatter, const TypedNode& typed);
Factors factors(const op::CheckRange& check, const TypedNode& typed);
Factors factors(const op::Reshape& reshape, const TypedNode& typed);
Factors factors(const op::Arrange& arrange, const TypedNode& typed);
Factors factors(const op::Slice& slice, const TypedNode& typed);
Factors factors(const op::Pad& pad, const TypedNode& typed);
Factors factors(const op::Concat& concat, const TypedNode& typed);
Factors factors(const op::Unfold& unfold, const TypedNode& typed);
Factors factors(const op::Fold& fold, const TypedNode& typed);
Factors factors(const op::Cumsum& cumsum, const TypedNode& typed);
Factors factors(const op::TopIndices& top, const TypedNode& typed);
Factors factors(const op::Full& full, const TypedNode& typed);
Factors factors(const op::Iota& iota, const TypedNode& typed);
Factors factors(const op::Literal& literal, const TypedNode& typed);
Factors factors(const op::Random& random, const TypedNode& typed);

/// These have no floating operand, or give integers, or occur only in gradients. Any other
/// primitive needs a `gradient` below.
template <class Primitive>
concept NeverDifferentiated = op::OneOf<Primitive, op::Full, op::Iota, op::Literal, op::Random,
                                        op::CheckRange, op::TopIndices, op::Fold>;

Value gradient(const op::Map& map, const Backward& backward, int operand);
Value gradient(const op::Reduce& reduce, const Backward& backward, int operand);
Value gradient(const op::Contract& contract, const Backward& backward, int operand);
Value gradient(const op::GroupedProduct& product, const Backward& backward, int operand);
Value gradient(const op::Gather& gather, const Backward& backward, int operand);
Value gradient(const op::ScatterAdd& scatter, const Backward& backward, int operand);
Value gradient(const op::Reshape& reshape, const Backward& backward, int operand);
Value gradient(const op::Arrange& arrange, const Backward& backward, int operand);
Value gradient(const op::Slice& slice, const Backward& backward, int operand);
Value gradient(const op::Pad& pad, const Backward& backward, int operand);
Value gradient(const op::Concat& concat, const Backward& backward, int operand);
Value gradient(const op::Unfold& unfold, const Backward& backward, int operand);
Value gradient(const op::Cumsum& cumsum, const Backward& backward, int operand);

}  // namespace shardcheck::rules
