#include "checker/importers/logs/fields.hpp"

#include <cctype>
#include <charconv>

namespace shardcheck::traces {
namespace {

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

// Takes a number, and the `lead` before it, off the end of `words`.
std::optional<int64_t> take_last_number(std::string_view& words, std::string_view lead) {
  const size_t start = words.find_last_not_of("0123456789") + 1;
  const int64_t number = number_after(words.substr(start), "");
  if (number == not_known || !words.substr(0, start).ends_with(lead)) return std::nullopt;
  words = words.substr(0, start - lead.size());
  return number;
}

// The header that ends with the `]` after `words`.
std::optional<Header> header_ending(std::string_view words) {
  const auto device = take_last_number(words, " [");
  const auto thread = device ? take_last_number(words, ":") : std::nullopt;
  const auto pid = thread ? take_last_number(words, ":") : std::nullopt;
  if (!pid) return std::nullopt;
  size_t start = words.size();
  while (start > 0 &&
         (is_word_letter(words[start - 1]) || words[start - 1] == '-' || words[start - 1] == '.')) {
    --start;
  }
  return Header{std::string(words.substr(start)), *pid, *device};
}

}  // namespace

std::string_view after(std::string_view line, std::string_view key) {
  const size_t at = line.find(key);
  return at == nowhere ? std::string_view() : line.substr(at + key.size());
}

std::optional<uint64_t> leading_number(std::string_view words, int base) {
  if (base == 16 && words.starts_with("0x")) words.remove_prefix(2);
  uint64_t number = 0;
  if (std::from_chars(words.data(), words.data() + words.size(), number, base).ec != std::errc())
    return std::nullopt;
  return number;
}

int64_t number_after(std::string_view line, std::string_view key) {
  const std::optional<uint64_t> number = leading_number(after(line, key));
  return number && *number < uint64_t{1} << 62 ? int64_t(*number) : not_known;
}

int64_t number_after_any(std::string_view line, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const int64_t number = number_after(line, key); number != not_known) return number;
  }
  return not_known;
}

std::string_view leading_word(std::string_view words) {
  size_t end = 0;
  while (end < words.size() && is_word_letter(words[end])) ++end;
  return words.substr(0, end);
}

std::optional<FoundHeader> last_header(std::string_view words) {
  std::optional<FoundHeader> found;
  for (size_t end = words.rfind(']'); end != nowhere; end = words.rfind(']')) {
    words = words.substr(0, end);
    std::optional<Header> header = header_ending(words);
    if (!header) continue;
    if (found) return FoundHeader{.header = found->header, .is_alone = false};
    found = FoundHeader{std::move(*header)};
  }
  return found;
}

int64_t last_rank_prefix(std::string_view words) {
  for (size_t end = words.rfind("]:"); end != nowhere; end = words.rfind("]:")) {
    words = words.substr(0, end);
    std::string_view before = words;
    const std::optional<int64_t> rank = take_last_number(before, "[rank");
    if (rank && *rank < most_ranks) return *rank;
  }
  return not_known;
}

std::string without_colour_codes(std::string_view line) {
  std::string plain;
  for (size_t at = line.find("\x1b["); at != nowhere; at = line.find("\x1b[")) {
    plain += line.substr(0, at);
    const size_t last = line.find_first_not_of("0123456789;?", at + 2);
    line = last == nowhere ? std::string_view() : line.substr(last + 1);
  }
  return plain += line;
}

}  // namespace shardcheck::traces
