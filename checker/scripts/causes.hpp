#pragma once

#include "checker/scripts/against_reference.hpp"
#include "checker/scripts/replicas.hpp"
#include "core/base/finding.hpp"

// Turning a difference into a finding, at the line of the script that explains it best.
namespace shardcheck::scripts {

/// The runs that there are to learn from. `reference` is null if none could be made.
struct Runs {
  const ScriptRun& written;
  const ScriptRun& widened;
  const ScriptRun* reference = nullptr;
};

/// Moves the finding to a line of the user's, and cites the library's line beneath that.
void point_at(Finding& finding, const SourceLine& source);

/// `is_only_as_written` if the widened run, which has no dropout, does not drift.
Finding explain_drift(const Drift& drift, const Runs& runs, bool is_only_as_written);

/// What the reference gave when it had only the first rank's data.
struct AloneTrial {
  bool has_same_loss = false;     ///< So the loss does not depend on the number of ranks.
  bool has_same_outputs = false;  ///< So the mesh's forward pass is right.
};

Finding explain_difference(const Difference& difference, const Agreement& agreement,
                           const Runs& runs, const AloneTrial& alone);
Finding explain_output(const Agreement& agreement);

/// The lines that could make a backward pass wrong. Adds them to `finding`.
void blame_backward(Finding& finding, const ScriptRun& widened, int step);

/// Whether the reference's loss is the mean or the sum of the ranks'.
bool has_the_references_loss(const Runs& runs, int step);

/// Whether the reference's loss is the sum of several ranks'.
bool has_summed_losses(const Runs& runs, int step);
Finding summed_loss_warning(const Runs& runs, int step);

}  // namespace shardcheck::scripts
