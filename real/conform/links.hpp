#pragma once

#include "core/base/outputs.hpp"
#include "real/conform/suspects.hpp"

namespace shardcheck::real {

/// The `hardware.links` of a spec, as a file to include: one for the pairs within a machine and one
/// for those between machines, each from its median pair. `large` are transfers of a size that
/// shows the bandwidth, and `small` the same pairs' transfers of `small_bytes`.
std::string links_file(const std::vector<PairSpeed>& large, const std::vector<PairSpeed>& small,
                       double small_bytes, int ranks_on_a_machine);

extern const OutputFormat links_file_format;

}  // namespace shardcheck::real
