#pragma once

#include <string>
#include <vector>

#include "checker/importers/dumps/dump.hpp"
#include "checker/importers/logs/log.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck::traces {

/// All that a job has left behind.
struct Sources {
  std::vector<Dump> dumps;
  Log log;
  std::optional<Record> record;
  std::vector<std::string> skipped;  ///< Files in a folder that are neither dumps nor text.
  std::vector<std::string> doubts;   ///< About files that cannot be read, and may hide a fault.
  int least_ranks = 0;               ///< As the names of lost dumps show.
};

/// Reads files, and the files beneath folders, telling dumps from logs by their first bytes.
/// Any may be gzip, and `-` is standard input. A lone folder may also be a record. Throws
/// InputError.
Sources read_sources(const std::vector<std::string>& paths);

}  // namespace shardcheck::traces
