#include "core/comm/record/timeline.hpp"

#include <algorithm>
#include <functional>

#include "core/comm/record/code_lines.hpp"
#include "core/comm/record/field.hpp"

namespace shardcheck {
namespace {

constexpr int64_t most_buffer_bytes = int64_t{1} << 56;
constexpr size_t most_strided_dims = 64;
constexpr int most_streams = 8192;  // Each keeps a time for each other.

int64_t read_serial(const Field& number) { return number.integer(0, INT64_MAX); }

int read_stream(const Field& name, Timeline& timeline) {
  const int stream = timeline.streams.number(name.word());
  if (stream > most_streams) throw InputError(text("a rank has over {} streams", most_streams));
  return stream;
}

Timeline::Op read_timed_op(const Field& line, int step, Timeline& timeline) {
  const SourceLine source = read_source(line);
  return {.stream = read_stream(line["stream"], timeline),
          .name = timeline.op_names.number(line["op"].word_or("an op")),
          .line = timeline.lines.number(source),
          .step = step,
          .time = read_serial(line["time"])};
}

Footprint read_footprint(const Field& line) {
  Footprint footprint{line["offset"] ? line["offset"].integer(0, most_buffer_bytes) : 0,
                      line["bytes"].integer(0, most_buffer_bytes)};
  if (!line["repeats"]) return footprint;
  for (const Field& item : line["repeats"].items()) {
    const Shape pair = item.integers(most_buffer_bytes);
    if (pair.size() != 2 || pair[0] < 1 || pair[1] < 1 || pair[0] > most_buffer_bytes / pair[1] ||
        footprint.repeats.size() == most_strided_dims)
      throw InputError("`repeats` must be a list of [count, stride] that a tensor could have");
    footprint.repeats.push_back({pair[0], pair[1]});
  }
  std::ranges::sort(footprint.repeats, std::greater(), &Footprint::Repeat::stride);
  return footprint;
}

Timeline::Access::Kind read_access_kind(const Field& kind) {
  using Kind = Timeline::Access::Kind;
  const std::string word = kind.word_or("op");
  if (word == "op") return Kind::op;
  if (word == "call") return Kind::call;
  if (word == "allocation") return Kind::allocation;
  throw InputError("`kind` must be op, call or allocation");
}

Timeline::Free read_free(const Field& line, Timeline& timeline) {
  Timeline::Free freed{read_serial(line["buffer"]), read_stream(line["stream"], timeline),
                       read_serial(line["time"])};
  if (!line["recorded"]) return freed;
  for (const Field& name : line["recorded"].items())
    freed.recorded_streams.push_back(read_stream(name, timeline));
  return freed;
}

}  // namespace

bool Timeline::read(const Field& line, int step) {
  const std::string event = line["event"].word();
  if (event == "access") {
    entries.emplace_back(Access{.op = read_timed_op(line, step, *this),
                                .kind = read_access_kind(line["kind"]),
                                .writes = line["writes"].flag_or(false),
                                .buffer = read_serial(line["buffer"]),
                                .footprint = read_footprint(line)});
  } else if (event == "record_event") {
    entries.emplace_back(
        RecordEvent{read_stream(line["stream"], *this), read_serial(line["time"])});
  } else if (event == "wait_event") {
    entries.emplace_back(WaitEvent{read_stream(line["stream"], *this), read_serial(line["time"])});
  } else if (event == "free") {
    entries.emplace_back(read_free(line, *this));
  } else if (event == "reuse") {
    entries.emplace_back(Reuse{read_timed_op(line, step, *this)});
  } else {
    return false;
  }
  return true;
}

}  // namespace shardcheck
