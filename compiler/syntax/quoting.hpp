#pragma once

#include <string>
#include <string_view>

namespace shardcheck {

/// `line` with quotes round every pattern and expression that YAML would misread without them.
/// `in_flow` says that the line begins inside `{}` or `[]`.
std::string with_needed_quotes(std::string_view line, bool in_flow);

}  // namespace shardcheck
