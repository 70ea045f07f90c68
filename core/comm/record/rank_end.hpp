#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shardcheck {

struct Field;

/// How a rank's run came to an end. A record that does not say was cut short while the rank ran.
struct RankEnd {
  enum class How : uint8_t {
    unknown,
    finished,
    raised,       ///< Its code threw an exception.
    died,         ///< Its process ended without a word.
    unsupported,  ///< Its code did what cannot be recorded, and was stopped.
    timed_out,    ///< It made no progress for too long, and was stopped.
  };

  How how = How::unknown;
  std::string message = {};  ///< Unless it finished: what happened, as a sentence.
  bool lost_peer = false;    ///< The exception came from the transport, so another rank may be why.
  std::vector<std::string> unrecorded = {};  ///< What a check needs and the recorder could not get.

  bool finished() const { return how == How::finished; }
};

/// Reads an `end` line, or a `stop` line, which takes its place when the rank did not finish.
RankEnd read_rank_end(const Field& line);

}  // namespace shardcheck
