#pragma once

#include <string>

namespace shardcheck::real {

/// Of libshardcheck_NAME.so, beside the program or where it is installed. Throws Unavailable,
/// saying that `backend` needs it.
std::string module_path(const std::string& name, const std::string& backend);

/// What a backend needs, in words.
const char* libraries_of(const std::string& backend);

}  // namespace shardcheck::real
