#include "compiler/eval/written_call.hpp"

#include "core/base/text.hpp"

namespace shardcheck {

std::string CallEdit::rewritten() const {
  std::string source(call.source());
  const std::string value = words.size() == 1 ? words[0] : "[" + join(words, ", ") + "]";
  if (argument) {
    source.replace(argument.offset - call.offset, argument.length, value);
  } else {
    source.erase(source.find_last_not_of(", \n", source.size() - 2) + 1);
    source += text(", {}={})", parameter, value);
  }
  std::vector<std::string> lines = split(source, '\n');
  for (std::string& line : lines) line = std::string(trimmed(line));
  return join(lines, " ");
}

}  // namespace shardcheck
