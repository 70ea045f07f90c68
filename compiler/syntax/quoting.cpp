#include "compiler/syntax/quoting.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != letters.npos;
}

bool ends_key(std::string_view line, size_t at) {
  return line[at] == ':' && (at + 1 == line.size() || line[at + 1] == ' ');
}

// Where the scalar that starts at `at` was meant to end: brackets that it opens belong to it.
size_t scalar_end(std::string_view line, size_t at, bool in_flow) {
  for (int depth = 0; at < line.size(); ++at) {
    if (line[at] == '#' && line[at - 1] == ' ') break;
    if (depth == 0 && (ends_key(line, at) || (in_flow && is_one_of(line[at], ",]}")))) break;
    if (is_one_of(line[at], "([{")) ++depth;
    if (is_one_of(line[at], ")]}")) depth = std::max(0, depth - 1);
  }
  return at;
}

bool needs_quotes(std::string_view scalar, bool in_flow, bool is_key) {
  if (scalar.starts_with('*')) return is_key || scalar.find_first_of(".*", 1) != scalar.npos;
  return scalar.find(": ") != scalar.npos ||
         (in_flow && scalar.find_first_of(",[]{}") != scalar.npos);
}

std::string in_quotes(std::string_view scalar) {
  if (scalar.find('"') == scalar.npos) return text("\"{}\"", scalar);
  return "'" + join(split(scalar, '\''), "''") + "'";
}

}  // namespace

std::string with_needed_quotes(std::string_view line, bool in_flow) {
  std::string fixed;
  int depth = in_flow ? 1 : 0;
  for (size_t at = 0; at < line.size();) {
    const char letter = line[at];
    size_t end = at + 1;
    if (letter == '#') {
      end = line.size();
    } else if (letter == '"' || letter == '\'') {
      end = std::min(line.find(letter, at + 1), line.size() - 1) + 1;
    } else if (is_one_of(letter, "[{")) {
      ++depth;
    } else if (is_one_of(letter, "]}")) {
      depth = std::max(0, depth - 1);
    } else if (!is_one_of(letter, " \t\n\r,:") && !line.substr(at).starts_with("- ")) {
      end = std::max(end, scalar_end(line, at, depth > 0));
      const std::string_view scalar = trimmed(line.substr(at, end - at));
      if (needs_quotes(scalar, depth > 0, end < line.size() && ends_key(line, end))) {
        fixed += in_quotes(scalar);
        at += scalar.size();
      }
    }
    fixed += line.substr(at, end - at);
    at = end;
  }
  return fixed;
}

}  // namespace shardcheck
