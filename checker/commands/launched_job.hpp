#pragma once

#include "checker/commands/compare.hpp"

namespace shardcheck {

/// A job whose ranks the Python package has run and recorded. With a reference it is `verify`'s,
/// and otherwise `capture`'s.
struct LaunchedJob {
  std::string record;
  std::string label;      ///< What the report calls the record, such as the function's name.
  std::string reference;  ///< The record of the same code on one rank.
  std::string against;    ///< For a capture: a spec, or an earlier capture.
  /// For `verify`: the folder in which the mesh has also left what a script's run leaves.
  std::string habits;
  bool skips_tensors = false;  ///< Then the ranks' optimizers may differ on purpose.
};

/// The one verdict on it, from how its ranks ended, their calls and their values. If rank 1 raised
/// because rank 0 made a call that does not match, the result is that mismatch; if it raised by
/// itself and rank 0 then waited for it, the result is its error. It never throws.
Result judge_launched_job(const LaunchedJob& job, const CompareOptions& options);

/// The same for one run that is held against nothing: its early end, or else the verdict on its
/// calls. `where` begins the sentence about an early end.
Result judge_run(const std::string& record, std::string_view where);

}  // namespace shardcheck
