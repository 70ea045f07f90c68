#pragma once

#include "checker/importers/account/reader.hpp"
#include "checker/importers/text/lines.hpp"
#include "checker/importers/text/marks.hpp"

namespace shardcheck::traces {

/// Hands each line of a job's output to the readers of the formats that it may be in.
class OutputReader {
 public:
  /// The readers own the first marks of `marks`, one owner each.
  OutputReader(Account& account, MarkFinder& marks);

  void begin_file(std::string path);

  /// `owners` are those of the marks in the line.
  void read(const TextLine& line, int64_t moment, uint64_t owners);

  void end_file(int64_t moment);

 private:
  void hear(std::string_view words);

  Account& account_;
  std::vector<Reader> readers_;
  uint64_t within_blocks_ = 0;  // A bit for each reader that wants the next line.
};

}  // namespace shardcheck::traces
