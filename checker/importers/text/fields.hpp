#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "checker/importers/common/spellings.hpp"

// Picking values out of a line that may have any prefix, and may be torn anywhere.
namespace shardcheck::traces {

constexpr size_t nowhere = std::string_view::npos;
constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view small_letters = "abcdefghijklmnopqrstuvwxyz_";
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

inline bool has(std::string_view line, std::string_view part) { return line.find(part) != nowhere; }

bool has_any(std::string_view line, std::initializer_list<std::string_view> parts);

/// Takes `start` off `words`, if they begin with it.
inline bool skip(std::string_view& words, std::string_view start) {
  if (!words.starts_with(start)) return false;
  words.remove_prefix(start.size());
  return true;
}

/// Takes a number off the start of `words`; `not_known` if there is none.
int64_t take_number(std::string_view& words);

/// The same for a number that can be a rank.
int64_t take_rank(std::string_view& words);
int64_t rank_after(std::string_view line, std::string_view key);

/// The ranks that `words` begin with, as in `0, 1, 5` or `0-3,8`.
std::vector<int> leading_ranks(std::string_view words);

/// The number after `key`, which may have a minus sign.
std::optional<int> signed_after(std::string_view line, std::string_view key);

/// What follows the first `key`; empty if there is none.
std::string_view after(std::string_view line, std::string_view key);

/// The number that `words` begin with. It may have `0x` before it if `base` is 16.
std::optional<uint64_t> leading_number(std::string_view words, int base = 10);

/// The number after `key`, or `not_known`.
int64_t number_after(std::string_view line, std::string_view key);
int64_t number_after_any(std::string_view line, std::initializer_list<std::string_view> keys);

/// The letters, digits and underscores that `words` begin with.
std::string_view leading_word(std::string_view words);

/// The host's name or IPv4 address that `words` begin with.
std::string_view leading_host(std::string_view words);

/// The `HOST:PID:TID [DEV]` that NCCL begins a line with, less the thread.
struct Header {
  std::string host = {};
  int64_t pid = 0;
  int64_t device = 0;
  bool operator<(const Header& other) const {
    return std::tie(host, pid, device) < std::tie(other.host, other.pid, other.device);
  }
};

/// The last of NCCL's headers in `words`, and whether `words` hold an earlier one too.
struct FoundHeader {
  Header header;
  bool is_alone = true;
};
std::optional<FoundHeader> last_header(std::string_view words);

/// The N of the last `[rankN]:` in `words`, or `not_known`.
int64_t last_rank_prefix(std::string_view words);

/// Ray prints one of the lines that differ only in their numbers, and syslog one of equal lines.
inline bool is_folded(std::string_view line) {
  return has(line, "x across cluster]") || has(line, "message repeated ");
}

std::string without_colour_codes(std::string_view line);

}  // namespace shardcheck::traces
