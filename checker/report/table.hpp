#pragma once

#include <string>
#include <vector>

namespace shardcheck {

using Rows = std::vector<std::vector<std::string>>;

/// A line for each row, indented, with the columns lined up.
std::string table_text(const Rows& rows);

}  // namespace shardcheck
