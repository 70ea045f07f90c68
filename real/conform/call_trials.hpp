#pragma once

#include "real/conform/script.hpp"

namespace shardcheck::real {

/// One call, made at once in each of some groups that share no rank.
struct CallTrial {
  Collective kind = Collective::all_reduce;  ///< `send` stands for a transfer.
  DType dtype = DType::float32;
  Reduction op = Reduction::sum;
  int64_t count = 0;  ///< Of the whole buffer; for `all_to_all`, its two dims are `rows` and this.
  int64_t rows = 1;
  bool from_last = false;  ///< The root is the last member and not the first; a shift goes back.
  bool has_nans = false;
  std::vector<GroupRanks> groups =
      {};  ///< Ascending, but for a transfer: its sender and its receiver.

  const GroupRanks& group_of(int rank) const;
};

/// "all_reduce of 37 bfloat16, op=max"
std::string to_string(const CallTrial& trial);

/// Every type, op, root, grouping and small size for one kind.
std::vector<CallTrial> small_trials(Collective kind, int ranks);

/// A few of those, all in one group. Between them they have every type, op, root and size, and each
/// op that is given NaNs, though not in every combination.
std::vector<CallTrial> few_small_trials(Collective kind, int ranks);

/// All ranks in one group, with about `bytes` in the buffer.
CallTrial large_trial(Collective kind, DType dtype, int ranks, int64_t bytes);

/// Each ordered pair of ranks, or for many ranks those at each power of two's distance.
std::vector<CallTrial> pair_trials(int ranks, int64_t bytes);

/// Adds the trial under `number`.
void add_trial(Script& script, const CallTrial& trial, int number);

}  // namespace shardcheck::real
