#pragma once

#include <string>

namespace shardcheck::scripts {

/// Throws InputError unless some finding or warning on a script can have this cause.
void require_known_cause(const std::string& cause);

}  // namespace shardcheck::scripts
