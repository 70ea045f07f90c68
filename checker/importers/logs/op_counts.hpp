#pragma once

#include "checker/importers/logs/communicators.hpp"

// Which calls of a log match. Up to NCCL 2.26, a handle's opCount rises with every launch.
// From 2.27 on, it rises only with a launch that uses the network: never on one node, and for a
// small call only on the ranks at a node's edge.
namespace shardcheck::traces {

/// One handle's calls that match those of others: its collectives, or its transfers with one peer.
struct MemberCalls {
  const Handle* handle;
  std::vector<const LoggedCall*> calls = {};
  std::vector<int64_t> sequences = {};  ///< For each call; `not_known` if it cannot be matched.
};

/// What the opCounts of a communicator's members are worth.
enum class OpCounts : uint8_t {
  alike,         ///< Matching calls have the same.
  useless,       ///< They do not rise, or are seen to rise on some members alone.
  perhaps_apart  ///< A member with lower ones may be behind, or may only count more slowly.
};

OpCounts judge_op_counts(const Communicator& communicator, const Log& log);

/// Members that make unequal numbers of transfers count their launches differently. That has not
/// happened if they use the same opCounts wherever their windows overlap.
bool op_counts_line_up(const std::vector<MemberCalls>& members);

void number_by_counting(std::vector<MemberCalls>& members);
void number_by_op_count(std::vector<MemberCalls>& members);

}  // namespace shardcheck::traces
