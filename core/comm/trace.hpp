#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/comm/numbering.hpp"
#include "core/comm/pairing.hpp"
#include "core/comm/source_line.hpp"
#include "core/comm/terms.hpp"

// The calls that ranks have made, by group and member, and how far each call got. The player leaves
// a trace of a plan or a record; dumps, logs and live ranks give one directly. It may have holes: a
// rank may be absent, and what is seen of it may begin late or end early.
//
// If rank 0 is stuck in its second all_reduce with rank 1, their group has two members. Rank 0 has
// calls with the sequence numbers 1 (finished) and 2 (queued), and rank 1 has only the first.
namespace shardcheck {

enum class CallState : uint8_t {
  made,  ///< The source does not tell whether it succeeded.
  queued,
  started,
  timed_out,
  finished
};

constexpr bool is_unfinished(CallState state) {
  return state != CallState::made && state != CallState::finished;
}

struct TracedCall {
  int64_t sequence = 0;  ///< Equal on the calls of a group that match.
  int64_t moment = 0;    ///< Roughly orders the calls of all ranks.
  int position = 0;      ///< Orders one rank's calls over all groups. A batch shares one.
  int terms = 0;         ///< A number of the trace's `terms`.
  int line = 0;          ///< One of its `lines`; for a plan, the instruction in the rank's program.
  CallState state = CallState::made;
};

struct TracedMember {
  int rank = 0;
  std::vector<TracedCall> calls = {};  ///< By ascending sequence.
  bool begins_late = false;            ///< It may have made calls before these,
  int64_t first_moment = 0;            ///< but not after this moment.
  bool ends_early = false;             ///< It may have made calls after these.

  const TracedCall* find(int64_t sequence) const;

  /// Whether it is known not to have made the call that matches `other`.
  bool lacks(const TracedCall& other) const;
};

/// Room for the grouped calls that share an opCount.
constexpr int64_t calls_per_launch = 1 << 20;

/// Ranks whose calls match by their order: a process group, or a sender and its receiver.
struct TracedGroup {
  std::string name = {};  ///< As in "all_reduce in NAME".
  std::string axis = {};
  std::vector<TracedMember> members = {};  ///< In the group's order, where that is known.
  std::vector<int> absent = {};            ///< Members of which nothing is seen.
  bool is_complete = true;                 ///< It has no members but these.
  bool is_channel = false;                 ///< It carries one rank's sends to one other.
  bool is_numbered_by_launch = false;  ///< A sequence is NCCL's opCount times `calls_per_launch`.
  GroupRole role = GroupRole::calls;

  /// Members and absent ones, ascending.
  std::vector<int> ranks() const;
};

/// One rank's call, with its group.
struct MemberCall {
  const TracedGroup* group = nullptr;
  int rank = 0;
  const TracedCall* call = nullptr;
};

enum class TraceSource : uint8_t { plan, record, dump, log, live_ranks };

/// What one rank leaves behind: "dump", "log" and so on.
std::string_view to_string(TraceSource source);

enum class KnownLibrary : uint8_t { nccl, gloo };
using CommLibrary = std::variant<KnownLibrary, OtherName>;

std::string_view to_string(KnownLibrary library);
CommLibrary library_named(std::string_view name);

struct Trace {
  TraceSource source = TraceSource::plan;
  std::optional<CommLibrary> library = {};
  int rank_count = 0;
  std::vector<int> ranks_seen = {};  ///< Those known to have made no calls but the ones in groups.
  std::vector<TracedGroup> groups = {};
  Numbering<CallTerms> terms = {};
  Numbering<SourceLine> lines = {};

  std::vector<std::string> notes = {};
  std::vector<std::string> doubts = {};  ///< Why finding nothing would not be a pass.
};

}  // namespace shardcheck
