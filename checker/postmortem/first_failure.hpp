#pragma once

#include "checker/importers/logs/log.hpp"
#include "checker/result/result.hpp"

// One verdict from all that a job has left. Its calls show who waits for whom, and its output shows
// why. The first of these that the files show comes first:
//
//   a mismatch, which no death can cause;
//   a process that failed by itself, which is a hang if others then wait, and else a crash;
//   a connection that failed before any timeout;
//   a hang;
//   an end by the scheduler, or a launcher's bare word that the job has failed.
namespace shardcheck::traces {

/// Where the findings of a job's calls come from.
struct CallSource {
  TraceSource source = TraceSource::log;
  std::map<int, Header> owners = {};  ///< If they are NCCL's lines, the process of each rank.
};

/// `verdict` has the findings of the calls, and gets all, with their hosts. `doubts` gets what
/// keeps a job with no finding from passing.
void put_first_failure_first(const Log& log, const CallSource& calls, Verdict& verdict,
                             std::vector<std::string>& doubts);

}  // namespace shardcheck::traces
