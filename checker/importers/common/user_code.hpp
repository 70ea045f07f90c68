#pragma once

#include <string_view>

namespace shardcheck::traces {

/// Whether a stack frame's file is Python's own or an installed package's, and so not the user's.
/// py-spy gives only the part of such a path that follows the package's folder.
bool is_library_file(std::string_view file);

}  // namespace shardcheck::traces
