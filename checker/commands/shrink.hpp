#pragma once

#include "checker/commands/check.hpp"

namespace shardcheck {

/// Makes the mesh, the whole-number `vars`, the steps and the microbatches as small as they can be
/// with the first finding unchanged, and notes the flags in `result`. It tries only some values,
/// so a smaller case may exist.
void shrink(const Yaml& document, const Settings& settings, const CheckOptions& options,
            Result& result);

}  // namespace shardcheck
