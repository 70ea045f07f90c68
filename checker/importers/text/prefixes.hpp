#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "checker/importers/common/spellings.hpp"

// What launchers and loggers put before a line, and what that says of who wrote it.
namespace shardcheck::traces {

/// The process that wrote a line, or that a line is about, as far as the line shows.
struct Speaker {
  int64_t rank = not_known;
  int64_t local_rank = not_known;
  int64_t task = not_known;  ///< Slurm's or MPI's. It may be a rank, or a launcher of several.
  int64_t pid = not_known;
  std::string host = {};
  int file = 0;

  auto operator<=>(const Speaker&) const = default;
};

struct Prefixes {
  Speaker speaker = {};
  std::string_view body = {};  ///< The rest of the line.
  bool is_at_start = false;    ///< The line begins with one that is known.
  /// `[rank3]: ` with its space, which PyTorch puts before each line of an uncaught exception.
  bool marks_uncaught = false;
};

/// Reads those of PyTorch, torchrun, srun, mpirun, Ray, pdsh and grep, and times.
Prefixes prefixes_of(std::string_view line);

/// Where a second rank's text begins, if two have written into one line; else the line's length.
size_t end_of_first_speaker(std::string_view line);

/// Seconds that rise through a year, from a stamp such as `E312 10:20:00` near the start.
std::optional<int64_t> logged_time(std::string_view body);

/// The same from `2026-03-12_10:20:00`.
std::optional<int64_t> dated_time(std::string_view words);

}  // namespace shardcheck::traces
