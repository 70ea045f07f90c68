#include "checker/importers/text/fields.hpp"

#include <algorithm>
#include <charconv>

#include "core/mesh/mesh.hpp"

namespace shardcheck::traces {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_word_letter(char letter) {
  return is_digit(letter) || ((letter | 32) >= 'a' && (letter | 32) <= 'z') || letter == '_';
}

bool is_host_letter(char letter) {
  return is_word_letter(letter) || letter == '-' || letter == '.';
}

// Takes a number, and the letter `lead` before it, off the end of `words`.
std::optional<int64_t> take_last_number(std::string_view& words, char lead) {
  size_t start = words.size();
  while (start > 0 && is_digit(words[start - 1])) --start;
  constexpr size_t most_digits = 18;
  if (start == 0 || words[start - 1] != lead || start == words.size() ||
      words.size() - start > most_digits)
    return std::nullopt;
  int64_t number = 0;
  for (const char digit : words.substr(start)) number = number * 10 + (digit - '0');
  words = words.substr(0, start - 1);
  return number;
}

// The header that ends with the `]` after `words`.
std::optional<Header> header_ending(std::string_view words) {
  const auto device = take_last_number(words, '[');
  if (!device || !words.ends_with(' ')) return std::nullopt;
  words.remove_suffix(1);
  const auto thread = take_last_number(words, ':');
  const auto pid = thread ? take_last_number(words, ':') : std::nullopt;
  if (!pid) return std::nullopt;
  size_t start = words.size();
  while (start > 0 && is_host_letter(words[start - 1])) --start;
  return Header{std::string(words.substr(start)), *pid, *device};
}

}  // namespace

bool has_any(std::string_view line, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return has(line, part); });
}

int64_t take_number(std::string_view& words) {
  uint64_t number = 0;
  const auto [end, failure] = std::from_chars(words.data(), words.data() + words.size(), number);
  if (failure != std::errc() || number >= uint64_t{1} << 62) return not_known;
  words.remove_prefix(size_t(end - words.data()));
  return int64_t(number);
}

int64_t take_rank(std::string_view& words) {
  const int64_t number = take_number(words);
  return number < most_ranks ? number : not_known;
}

int64_t rank_after(std::string_view line, std::string_view key) {
  line = after(line, key);
  return take_rank(line);
}

std::vector<int> leading_ranks(std::string_view words) {
  constexpr size_t most = size_t{1} << 17;
  std::vector<int> ranks;
  for (int64_t rank = take_rank(words); rank != not_known; rank = take_rank(words)) {
    const int64_t last = skip(words, "-") ? take_rank(words) : rank;
    for (; rank <= last && ranks.size() < most; ++rank) ranks.push_back(int(rank));
    if (!skip(words, ", ") && !skip(words, ",")) break;
  }
  return ranks;
}

std::optional<int> signed_after(std::string_view line, std::string_view key) {
  line = after(line, key);
  const int sign = skip(line, "-") ? -1 : 1;
  const int64_t number = take_rank(line);
  return number == not_known ? std::nullopt : std::optional(sign * int(number));
}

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
  line = after(line, key);
  return take_number(line);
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

std::string_view leading_host(std::string_view words) {
  constexpr size_t longest = 255;
  size_t end = 0;
  while (end < std::min(words.size(), longest) && is_host_letter(words[end])) ++end;
  while (end > 0 && words[end - 1] == '.') --end;
  return words.substr(0, end);
}

std::optional<FoundHeader> last_header(std::string_view words) {
  std::optional<FoundHeader> found;
  for (size_t end = words.find(']'); end != nowhere; end = words.find(']', end + 1)) {
    if (std::optional<Header> header = header_ending(words.substr(0, end)))
      found = FoundHeader{.header = std::move(*header), .is_alone = !found};
  }
  return found;
}

int64_t last_rank_prefix(std::string_view words) {
  constexpr std::string_view start = "[rank";
  int64_t last = not_known;
  for (size_t at = words.find(start); at != nowhere; at = words.find(start)) {
    words.remove_prefix(at + start.size());
    const int64_t rank = take_rank(words);
    if (rank != not_known && words.starts_with("]:")) last = rank;
  }
  return last;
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
