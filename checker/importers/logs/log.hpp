#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>

#include "checker/importers/common/spellings.hpp"
#include "core/comm/trace.hpp"

namespace shardcheck::traces {

/// The `HOST:PID:TID [DEV]` that NCCL begins a line with, less the thread.
struct Header {
  std::string host = {};
  int64_t pid = 0;
  int64_t device = 0;
  bool operator<(const Header& other) const {
    return std::tie(host, pid, device) < std::tie(other.host, other.pid, other.device);
  }
};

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

/// One process's handle on a communicator, from its making to its end.
struct Handle {
  Header owner = {};
  uint64_t address = 0;
  int64_t size = not_known;
  std::vector<LoggedCall> calls = {};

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
};

/// All that a job's logs say about communication.
struct Log {
  std::vector<std::string> files;
  std::vector<Handle> handles;
  std::vector<WatchdogLine> watchdog;
  std::vector<int> ranks_heard;  ///< Those with any line of their own, ascending.
  Numbering<CallTerms> terms;
  Numbering<SourceLine> lines;

  bool has_launchers_end = false;  ///< torchrun's last words, which follow all that its ranks say.
  int64_t nccl_version = not_known;  ///< 227 for 2.27.
  bool has_folded_timeouts = false;  ///< One line stands for those of several ranks.
  std::vector<std::string> doubts;   ///< What may hide a fault in NCCL's calls.
};

/// Whether the log may be from NCCL 2.21 or earlier, which gives the size of an all-gather or a
/// broadcast as a count of int8.
bool may_count_bytes(const Log& log);

/// Reads text line by line, skipping what it does not know. No text is an error.
class LogReader {
 public:
  void begin_file(std::string path);

  /// `is_new` is false for what follows a carriage return, which has no line number of its own.
  void read_line(std::string_view line, bool is_new = true);

  /// For a last line that has no line break, and so may be cut anywhere.
  void read_cut_line(std::string_view line, bool is_new);

  /// Some lines are missing here.
  void leave_gap();

  Log finish() &&;

 private:
  /// A call whose line does not say for sure whose it is.
  struct Stray {
    std::optional<Header> nearest;
    std::optional<uint64_t> address;
    int64_t size;
    std::optional<LoggedCall> call;  ///< Null if some field is lost.
    int64_t moment;
    SourceLine place;
  };

  void read_calls(std::string_view line);
  void read_piece_of_call(std::string_view line);
  void lose_call(std::optional<Header> nearest, std::optional<uint64_t> address);
  void read_lifetime(std::string_view line);
  void read_watchdog(std::string_view line);
  void place(const Stray& stray);
  const Handle* handle_read_out_of_order() const;
  void distrust_all(std::string doubt);
  SourceLine here() const { return {log_.files.back(), line_}; }
  int open_handle(const Header& owner, uint64_t address, bool is_new = false);

  Log log_;
  int64_t line_ = 0;
  int64_t moment_ = 0;
  bool has_calls_ = false;
  std::map<std::tuple<uint64_t, std::string, int64_t>, int> open_;  // By address, host and pid.
  std::vector<Stray> strays_;
  std::optional<SourceLine> first_lost_;
  std::optional<SourceLine> first_folded_;
  std::string late_warning_;  // NCCL's first after the first call, with its place.
};

/// The calls that NCCL logged. The trace has no groups if none can be matched.
Trace trace_of_nccl_lines(const Log& log);

/// The calls that timed out.
Trace trace_of_watchdog_lines(const Log& log);

}  // namespace shardcheck::traces
