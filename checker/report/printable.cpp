#include <utf8.h>

#include "checker/report/report.hpp"

namespace shardcheck {

std::string printable(std::string_view words) {
  const std::string valid = valid_utf8(words);
  std::string out;
  for (auto at = valid.begin(); at != valid.end();) {
    const char32_t code = utf8::next(at, valid.end());
    const bool is_control =
        (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7F && code < 0xA0);
    const bool is_no_character = code == 0xFFFE || code == 0xFFFF;
    utf8::append(is_control || is_no_character ? U'\uFFFD' : code, out);
  }
  return out;
}

}  // namespace shardcheck
