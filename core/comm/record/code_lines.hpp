#pragma once

#include "core/comm/record/field.hpp"
#include "core/comm/record/record.hpp"

// Reading what a record says of the user's code.
namespace shardcheck {

/// An event's `file`, `line` and `library`.
SourceLine read_source(const Field& line);

/// An event's `callers`.
std::vector<SourceLine> read_callers(const Field& line);

/// A `branch` event, but for its place among the steps and calls.
Branch read_branch(const Field& line);

}  // namespace shardcheck
