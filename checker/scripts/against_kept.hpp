#pragma once

#include "checker/scripts/value_trial.hpp"

namespace shardcheck::scripts {

/// Holds today's script against the widened run that an earlier check has kept, and adds to
/// `verdict`. The script replays that run on one rank, from its weights and on its samples. `today`
/// has agreed with one rank already, so the two meshes need not be alike.
void hold_against_kept(const ScriptRun& kept, const ScriptRun& today, const Run& run,
                       ValueVerdict& verdict);

}  // namespace shardcheck::scripts
