#include "compiler/eval/written_call.hpp"

#include "core/base/text.hpp"

namespace shardcheck {

std::string WrittenCall::text_with(const std::string& parameter, const std::string& value) const {
  std::string source(location.source());
  if (const auto given = arguments.find(parameter); given != arguments.end()) {
    source.replace(given->second.offset - location.offset, given->second.length, value);
  } else {
    source.erase(source.find_last_not_of(", \n", source.size() - 2) + 1);
    source += text(", {}={})", parameter, value);
  }
  std::vector<std::string> lines = split(source, '\n');
  for (std::string& line : lines) line = std::string(trimmed(line));
  return join(lines, " ");
}

}  // namespace shardcheck
