#pragma once

#include <optional>
#include <string_view>

#include "core/comm/terms.hpp"

// What the readers of dumps and of logs share.
namespace shardcheck::traces {

/// A number that a file does not give.
constexpr int64_t not_known = -1;

constexpr std::optional<int64_t> if_known(int64_t number) {
  return number == not_known ? std::nullopt : std::optional(number);
}

/// The kind that PyTorch calls `_all_gather_base`, `ALLGATHER` or the like. Null for no name.
std::optional<CallKind> pytorch_kind(std::string_view name);

/// The reduction that scales each rank's operand before the sum.
inline CallReduction premul_sum() { return OtherName{"premul_sum"}; }

/// Whether it is the entry that PyTorch makes for a whole batch of calls.
bool is_coalesced(const CallTerms& terms);

}  // namespace shardcheck::traces
