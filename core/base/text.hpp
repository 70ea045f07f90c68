#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace shardcheck {

/// "[2, 3]"
std::string to_string(std::span<const int64_t> numbers);

namespace detail {

std::string format_text(std::string_view pattern, fmt::format_args arguments);

template <class T>
auto printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string_view(value);
  } else {
    return std::string(to_string(value));
  }
}

template <class... Args>
std::string format_printables(std::string_view pattern, const Args&... arguments) {
  return format_text(pattern, fmt::make_format_args(arguments...));
}

}  // namespace detail

/// fmt::format, which also takes anything that has a `to_string`.
template <class... Args>
std::string text(std::string_view pattern, const Args&... arguments) {
  return detail::format_printables(pattern, detail::printable(arguments)...);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::vector<std::string> split(std::string_view whole, char separator);
std::string lower_case(std::string_view word);
std::string_view trimmed(std::string_view word);

/// With U+FFFD in place of whatever is not UTF-8.
std::string valid_utf8(std::string_view bytes);

/// Quoted, unless a shell would take it as it is.
std::string as_shell_word(const std::string& word);

/// "1 rank", "2 ranks"
std::string counted(int64_t count, std::string_view noun);

/// "rank 3", "ranks 0-3, 8", "ranks 0, 8, ..., 4088". `ranks` ascend; long lists are cut short.
std::string rank_ranges(const std::vector<int>& ranks);

/// "1.5 MiB"
std::string byte_size(double bytes);

/// "2.5 s", "12.3 ms"
std::string duration(double seconds);

/// The bytes in a unit such as `B`, `kB` or `GiB`, in any letter case.
std::optional<double> byte_unit(std::string_view unit);

/// In `pattern`, `*` matches within one dotted part of `name` and `**` across parts.
bool matches(std::string_view pattern, std::string_view name);

/// `layers.*.w` for `layers.3.w`, so that repeated layers have one name.
std::string with_numbers_as_stars(std::string_view name);

/// "did you mean `x`?" for the known word nearest to `word`; empty if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

}  // namespace shardcheck
