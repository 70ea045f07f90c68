#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "checker/importers/logs/log.hpp"

// Picking values out of a line that may have any prefix, and may be torn anywhere.
namespace shardcheck::traces {

constexpr size_t nowhere = std::string_view::npos;

inline bool has(std::string_view line, std::string_view part) { return line.find(part) != nowhere; }

/// What follows the first `key`; empty if there is none.
std::string_view after(std::string_view line, std::string_view key);

/// The number that `words` begin with. It may have `0x` before it if `base` is 16.
std::optional<uint64_t> leading_number(std::string_view words, int base = 10);

/// The number after `key`, or `not_known`.
int64_t number_after(std::string_view line, std::string_view key);
int64_t number_after_any(std::string_view line, std::initializer_list<std::string_view> keys);

/// The letters, digits and underscores that `words` begin with.
std::string_view leading_word(std::string_view words);

/// The last of NCCL's headers in `words`, and whether `words` hold an earlier one too.
struct FoundHeader {
  Header header;
  bool is_alone = true;
};
std::optional<FoundHeader> last_header(std::string_view words);

/// The N of the last `[rankN]:` in `words`, or `not_known`.
int64_t last_rank_prefix(std::string_view words);

std::string without_colour_codes(std::string_view line);

}  // namespace shardcheck::traces
