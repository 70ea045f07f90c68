#include "core/base/location.hpp"

#include <utf8.h>

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

size_t characters(std::string_view bytes) {
  const std::string valid = valid_utf8(bytes);
  return size_t(utf8::distance(valid.begin(), valid.end()));
}

// Whether a cut here would split a character. Logs may hold bytes that are no character at all.
bool is_inside_character(std::string_view line, size_t at) {
  constexpr size_t longest = 4;
  const size_t from = at - std::min(at, longest - 1);
  const std::string_view before = line.substr(from, at - from);
  const std::string_view after = line.substr(at, longest - 1);
  return valid_utf8(before) + valid_utf8(after) !=
         valid_utf8(line.substr(from, before.size() + after.size()));
}

}  // namespace

size_t Location::line_start() const {
  const size_t before = std::string_view(file->text).substr(0, offset).rfind('\n');
  return before == std::string_view::npos ? 0 : before + 1;
}

int Location::line() const {
  const std::string_view before = std::string_view(file->text).substr(0, offset);
  return 1 + int(std::count(before.begin(), before.end(), '\n'));
}

int Location::column() const {
  return 1 + int(characters(line_text().substr(0, offset - line_start())));
}

std::string_view Location::line_text() const {
  const std::string_view rest = std::string_view(file->text).substr(line_start());
  return rest.substr(0, rest.find('\n'));
}

std::string_view Location::source() const {
  return std::string_view(file->text).substr(std::min(offset, file->text.size()), length);
}

std::string Location::excerpt(bool underline) const {
  constexpr size_t widest = 160;
  const std::string_view whole = line_text();
  const size_t at = std::min(offset - line_start(), whole.size());
  size_t first = whole.size() > widest && at > widest / 2 ? at - widest / 2 : 0;
  size_t end = std::min(whole.size(), first + widest);
  while (first > 0 && is_inside_character(whole, first)) --first;
  while (end < whole.size() && is_inside_character(whole, end)) ++end;
  const std::string lead = first > 0 ? "..." : "";
  std::string visible = lead + std::string(whole.substr(first, end - first));
  if (end < whole.size()) visible += "...";
  std::replace_if(
      visible.begin(), visible.end(),
      [](char byte) { return static_cast<unsigned char>(byte) < ' '; }, ' ');
  std::string result = text("{:>5} | {}", line(), visible);
  if (underline) {
    const size_t indent = lead.size() + characters(whole.substr(first, at - first));
    const size_t width = characters(whole.substr(at, std::min(length, end - at)));
    result += "\n      | " + std::string(indent, ' ') + "^";
    result += std::string(std::max<size_t>(width, 1) - 1, '~');
  }
  return result;
}

std::string to_string(const Location& location) {
  if (!location) return "shardcheck";
  return text("{}:{}:{}", location.file->path, location.line(), location.column());
}

std::string shown(const Location& location) {
  return text("\n  {}\n{}", location, location.excerpt(false));
}

}  // namespace shardcheck
