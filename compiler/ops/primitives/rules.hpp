#pragma once

#include "compiler/ops/factors.hpp"
#include "compiler/ops/primitives.hpp"
#include "core/base/error.hpp"

// Each primitive's sharding rule and gradient. They are defined beside its shape rule.
namespace shardcheck::rules {

Factors factors(const op::Map& map, const Typed& typed);
Factors factors(const op::Reduce& reduce, const Typed& typed);
Factors factors(const op::Contract& contract, const Typed& typed);
Factors factors(const op::Gather& gather, const Typed& typed);
Factors factors(const op::ScatterAdd& scatter, const Typed& typed);
Factors factors(const op::CheckRange& check, const Typed& typed);
Factors factors(const op::Arrange& arrange, const Typed& typed);
Factors factors(const op::Slice& slice, const Typed& typed);
Factors factors(const op::Pad& pad, const Typed& typed);
Factors factors(const op::Concat& concat, const Typed& typed);
Factors factors(const op::Unfold& unfold, const Typed& typed);
Factors factors(const op::Fold& fold, const Typed& typed);
Factors factors(const op::Cumsum& cumsum, const Typed& typed);
Factors factors(const op::TopIndices& top, const Typed& typed);
Factors factors(const op::Full& full, const Typed& typed);
Factors factors(const op::Random& random, const Typed& typed);

Value gradient(const op::Map& map, const Backward& backward, int operand);
Value gradient(const op::Reduce& reduce, const Backward& backward, int operand);
Value gradient(const op::Contract& contract, const Backward& backward, int operand);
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
