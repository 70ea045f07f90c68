#pragma once

#include <vector>

#include "core/comm/record/record.hpp"
#include "core/comm/trace.hpp"

namespace shardcheck::traces {

/// With the root as a number in the group, as a spec and a log have it.
CallTerms as_in_spec(const RecordedCall& planned);

/// How a plan's calls appear in a job's files, and which other calls frameworks make. `trace` must
/// outlive it.
class JobSpelling {
 public:
  JobSpelling(const Trace& trace, bool may_count_bytes);

  /// Whether the trace has all-gathers or broadcasts, and gives them as so many int8.
  bool counts_bytes() const { return counts_bytes_; }

  /// `rank`'s planned calls, with an all-to-all as sends and receives if the log has it so.
  std::vector<RecordedCall> as_made(std::vector<RecordedCall> planned, int rank) const;

  bool fits(const CallTerms& terms, const RecordedCall& planned) const;

  /// Barriers move no data, and DDP broadcasts the indices of its buckets when it rebuilds them.
  /// Both are ignored, unless the calls that are `planned` in their group have such.
  static bool is_ignored(const CallTerms& terms, const std::vector<RecordedCall>& planned);

  // A log does not tell those two from some other calls.
  bool may_be_barrier(const CallTerms& terms) const;
  bool may_be_of_int32(const CallTerms& terms) const;

  /// What frameworks do once, to give every rank the same params and to check that they have them.
  bool is_start_up(const CallTerms& terms, const CallTerms* previous) const;

 private:
  bool is_in_bytes(const CallTerms& terms) const;

  const Trace& trace_;
  bool counts_bytes_ = false;
  bool logs_transfers_ = false;
  std::vector<CallTerms> all_to_alls_;
};

}  // namespace shardcheck::traces
