#pragma once

#include "compiler/ops/graph.hpp"

// Sending tokens to experts, with none dropped. node::Route has the terms. For the ids
// [[1, 0], [0, 2]] of two tokens, the four rows are those of tokens 0, 1, 0, 1, and their experts
// are 0, 0, 1, 2.
namespace shardcheck {

/// The node::Route of `ids` in the current section. `tokens` may be null.
Value route(Value ids, int64_t experts, Value tokens = {});

Value dispatch(Value slots, Value route, bool repeats_tokens = false);
Value undispatch(Value rows, Value route);

/// Where the rows of a tensor come from.
struct RowSource {
  Value route;  ///< In the current section.
  bool repeats_tokens = false;
};

/// Follows dim 0 of `x` back to a node::Dispatch. Nothing if it does not lead to one.
std::optional<RowSource> source_of_rows(Value x);

}  // namespace shardcheck
