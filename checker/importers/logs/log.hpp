#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>

#include "checker/importers/account/account.hpp"
#include "checker/importers/text/fields.hpp"
#include "core/comm/trace.hpp"

namespace shardcheck::traces {

/// A call, as NCCL logs it when it is made.
struct LoggedCall {
  int64_t moment = 0;  ///< The number of its line, counted over all files.
  int64_t op_count = 0;
  std::optional<uint64_t> stream = {};
  int peer = -1;
  int terms = 0;
  int file = 0;
  int64_t line = 0;
};

/// The first calls of a sequence, which are no longer held.
struct ForgottenCalls {
  int64_t count = 0;
  uint64_t checksum = 0;
};

/// One process's handle on a communicator, from its making to its end.
struct Handle {
  Header owner = {};
  uint64_t address = 0;
  int64_t size = not_known;
  std::vector<LoggedCall> calls = {};
  std::map<int, ForgottenCalls> forgotten = {};  ///< See call_window.hpp.
  std::optional<int64_t> first_op_count = {};    ///< Kept once calls are forgotten.

  // From Init lines:
  int64_t index = not_known;  ///< Its rank in the communicator.
  std::string id = {};
  int parent = -1;  ///< The handle that it was split from.
  std::string split = {};
  bool is_ready = false;
  int init_file = 0;

  /// From this moment on, some of its calls may be lost in torn lines or left out.
  std::optional<int64_t> damaged_from = {};
  bool may_go_on = false;  ///< Its last calls may be among those lost.

  void damage_from(int64_t moment) {
    damaged_from = std::min(damaged_from.value_or(moment), moment);
  }

  bool has_init() const { return index != not_known; }
  int64_t op_count_at_start() const {
    return first_op_count.value_or(calls.empty() ? 0 : calls[0].op_count);
  }
};

/// What PyTorch's watchdog says of one rank in one group.
struct WatchdogLine {
  int64_t moment = 0;
  int source_line = 0;  ///< A number of the log's `lines`.
  int64_t global_rank = not_known;
  int64_t group_rank = not_known;
  std::string group = {};  ///< Empty if the line names none.
  bool is_world = false;
  bool is_group_name_local = false;  ///< Other processes may use it for another group.

  int64_t failed = not_known;  ///< The number of the call that timed out; 0 if not given.
  int terms = 0;
  int64_t last_enqueued = not_known;
  int64_t last_completed = not_known;
  bool is_dump_signal = false;  ///< Some rank has timed out, and this one says how far it had got.
  bool is_own_signal = false;   ///< It is the one that has.
};

/// All that a job's logs say.
struct Log {
  std::vector<std::string> files;
  std::vector<Handle> handles;
  std::vector<WatchdogLine> watchdog;
  Numbering<CallTerms> terms;
  Numbering<SourceLine> lines;

  Account account;

  bool has_forgotten_calls = false;
  int64_t last_call_moment = 0;
  int64_t nccl_version = not_known;  ///< 227 for 2.27.
  std::vector<std::string> doubts;   ///< What may hide a fault in NCCL's calls.
};

/// Whether the log may be from NCCL 2.21 or earlier, which gives the size of an all-gather or a
/// broadcast as a count of int8.
bool may_count_bytes(const Log& log);

/// The calls that NCCL logged. The trace has no groups if none can be matched. `owners` gets the
/// process of each of its ranks.
Trace trace_of_nccl_lines(const Log& log, std::map<int, Header>& owners);

/// The calls that timed out.
Trace trace_of_watchdog_lines(const Log& log);

/// The last call of every member of the groups that have a desync report.
Trace trace_of_desync_reports(const Log& log);

}  // namespace shardcheck::traces
