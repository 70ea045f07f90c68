#include "core/base/location.hpp"

#include <algorithm>

#include "core/base/text.hpp"

namespace shardcheck {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

size_t characters(std::string_view utf8) {
  return utf8.size() - size_t(std::count_if(utf8.begin(), utf8.end(), continues_character));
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
  while (first > 0 && continues_character(whole[first])) --first;
  while (end < whole.size() && continues_character(whole[end])) ++end;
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
