// The build compiles fmt into this file alone, so the program needs no libfmt at run time.
#include "core/base/text.hpp"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

namespace shardcheck {
namespace {

// Edits are insertions, deletions, changes and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string detail::format_text(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_string(std::span<const int64_t> numbers) {
  return fmt::format("[{}]", fmt::join(numbers, ", "));
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string whole;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) whole += separator;
    whole += parts[i];
  }
  return whole;
}

std::vector<std::string> split(std::string_view whole, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : whole) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string valid_utf8(std::string_view bytes) {
  // utfcpp throws where a sequence is cut off by the end, so the end is put further on.
  const std::string padded = std::string(bytes) + ' ';
  std::string valid;
  utf8::replace_invalid(padded.begin(), padded.end(), std::back_inserter(valid));
  valid.pop_back();
  return valid;
}

std::string as_shell_word(const std::string& word) {
  const auto is_plain = [](char letter) {
    return std::isalnum(uint8_t(letter)) != 0 ||
           std::string_view("._=-/").find(letter) != std::string_view::npos;
  };
  return !word.empty() && std::ranges::all_of(word, is_plain)
             ? word
             : "'" + join(split(word, '\''), "'\\''") + "'";
}

std::string lower_case(std::string_view word) {
  std::string lower(word);
  for (char& letter : lower) letter = char(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string_view trimmed(std::string_view word) {
  const size_t first = word.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return word.substr(first, word.find_last_not_of(" \t\r\n") - first + 1);
}

std::string counted(int64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string rank_ranges(const std::vector<int>& ranks) {
  constexpr size_t most_parts = 6;
  std::vector<std::string> parts;
  size_t first = 0;
  while (first < ranks.size() && parts.size() < most_parts) {
    const int stride = first + 1 < ranks.size() ? ranks[first + 1] - ranks[first] : 1;
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] - ranks[last] == stride) ++last;
    if (stride == 1 && last > first) {
      parts.push_back(text("{}-{}", ranks[first], ranks[last]));
    } else if (last - first >= 4) {
      parts.push_back(text("{}, {}, ..., {}", ranks[first], ranks[first + 1], ranks[last]));
    } else {
      last = first;
      parts.push_back(std::to_string(ranks[first]));
    }
    first = last + 1;
  }
  const std::string rest = first < ranks.size() ? text(" and {} more", ranks.size() - first) : "";
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(parts, ", ") + rest;
}

std::string byte_size(double bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  return text("{:.4g} {}", bytes, units[unit]);
}

std::string duration(double seconds) {
  constexpr std::array units{"s", "ms", "us", "ns"};
  size_t unit = 0;
  for (; seconds > 0 && seconds < 1 && unit + 1 < units.size(); ++unit) seconds *= 1000;
  return text("{:.4g} {}", seconds, units[unit]);
}

std::string with_numbers_as_stars(std::string_view name) {
  std::vector<std::string> parts = split(name, '.');
  const auto is_number = [](const std::string& part) {
    return !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
  };
  std::ranges::replace_if(parts, is_number, "*");
  return join(parts, ".");
}

std::optional<double> byte_unit(std::string_view unit) {
  const std::string lower = lower_case(unit);
  if (lower == "b") return 1;
  const size_t power = lower.empty() ? lower.npos : std::string_view("kmgtp").find(lower[0]);
  if (power == lower.npos || (lower.substr(1) != "b" && lower.substr(1) != "ib"))
    return std::nullopt;
  return std::pow(lower[1] == 'i' ? 1024.0 : 1000.0, double(power + 1));
}

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  if (!name.ends_with(pattern.substr(pattern.rfind('*') + 1))) return false;
  // reached[n]: the pattern so far can match the first n letters. No backtracking, so no blow-up.
  std::vector<char> reached(name.size() + 1);
  reached[star] = 1;
  for (size_t at = star; at < pattern.size(); ++at) {
    if (pattern[at] == '*') {
      const bool across = pattern.substr(at).starts_with("**");
      if (across) ++at;
      for (size_t n = 0; n < name.size(); ++n) {
        if (reached[n] && (across || name[n] != '.')) reached[n + 1] = 1;
      }
    } else {
      for (size_t n = name.size(); n > 0; --n) {
        reached[n] = char(reached[n - 1] && name[n - 1] == pattern[at]);
      }
      reached[0] = 0;
    }
  }
  return reached.back() != 0;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  constexpr size_t longest_word = 200;
  if (word.size() > longest_word) return {};
  const std::string* nearest = nullptr;
  size_t least = std::max<size_t>(1, (word.size() + 1) / 3) + 1;
  for (const std::string& candidate : known) {
    if (candidate.size() > word.size() + least) continue;
    const size_t distance = edit_distance(lower_case(word), lower_case(candidate));
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest ? text("did you mean `{}`?", *nearest) : "";
}

}  // namespace shardcheck
