#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/comm/numbering.hpp"
#include "core/comm/record/footprint.hpp"
#include "core/comm/source_line.hpp"

namespace shardcheck {

struct Field;

/// What one rank's streams did to the buffers that they share, and how they waited for each other.
/// docs/records.md gives the meaning of each entry. A `time` orders entries, and is no duration.
struct Timeline {
  /// An op as the rank's code ran it.
  struct Op {
    int stream = 0;  ///< In `streams`.
    int name = 0;    ///< In `op_names`.
    int line = 0;    ///< In `lines`.
    int step = 0;
    int64_t time = 0;
  };

  struct Access {
    enum class Kind : uint8_t { op, call, allocation };

    Op op;
    Kind kind = Kind::op;
    bool writes = false;
    int64_t buffer = 0;
    Footprint footprint = {};
  };

  struct RecordEvent {
    int stream = 0;
    int64_t time = 0;
  };

  struct WaitEvent {
    int stream = 0;
    int64_t time = 0;  ///< Of the RecordEvent.
  };

  struct Free {
    int64_t buffer = 0;
    int stream = 0;  ///< The one that allocated it, and may get its memory next.
    int64_t time = 0;
    std::vector<int> recorded_streams = {};
  };

  /// An op writes memory that its stream allocated at `op.time`.
  struct Reuse {
    Op op;
  };

  using Entry = std::variant<Access, RecordEvent, WaitEvent, Free, Reuse>;

  std::vector<Entry> entries = {};
  Numbering<std::string> streams = {};
  Numbering<std::string> op_names = {};
  Numbering<SourceLine> lines = {};

  /// Adds a line of a record. False if its event is not of a timeline.
  bool read(const Field& line, int step);
};

/// The stream that stands for the processor, which starts the work of all others.
constexpr const char* host_stream = "host";
constexpr const char* default_stream = "default";

}  // namespace shardcheck
