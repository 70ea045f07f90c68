#pragma once

#include "checker/importers/sources.hpp"
#include "checker/result/result.hpp"

namespace shardcheck::traces {

/// Gives `result` the verdict on a real job, and with `plan` also holds its calls against that.
/// Throws InputError if the dumps cannot be of one job.
void diagnose_job(Sources sources, const MeshProgram* plan, Result& result);

}  // namespace shardcheck::traces
