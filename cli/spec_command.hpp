#pragma once

#include "cli/options.hpp"
#include "cli/reporter.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// `run` and `plan`: checks every case of every spec, and hands each result on as it comes. With no
/// `backend`, the simulator runs the mesh.
void check_specs(const Options& options, Backend* backend, Reporter& reporter);

}  // namespace shardcheck
