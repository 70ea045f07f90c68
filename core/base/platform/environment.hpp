#pragma once

#include <cstdlib>
#include <string>

namespace shardcheck {

/// Empty if it is not set.
inline std::string process_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace shardcheck
