#include "checker/importers/text/wrapping.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "checker/importers/text/fields.hpp"
#include "checker/importers/text/prefixes.hpp"

namespace shardcheck::traces {
namespace {

// Some terminals pad every row to the edge with spaces.
std::string_view unpadded(std::string_view row) {
  return row.ends_with("  ") ? row.substr(0, row.find_last_not_of(' ') + 1) : row;
}

size_t columns_of(std::string_view row) {
  return size_t(
      std::ranges::count_if(unpadded(row), [](char byte) { return (byte & 0xC0) != 0x80; }));
}

// A space at the edge is often dropped.
bool reaches_edge(size_t columns, size_t width) { return columns == width || columns + 1 == width; }

// The same for lines that differ only in their numbers.
std::string outline_of(std::string_view words) {
  std::string outline(words);
  std::erase_if(outline, [](char letter) { return has("0123456789abcdefx", {&letter, 1}); });
  return outline;
}

// A row that fills the width may be a whole line all the same, which only the next row can show.
bool begins_line(std::string_view row, std::string_view line_before) {
  constexpr size_t compared = 10;
  constexpr size_t longest_header = 80;
  const std::string_view start = row.substr(0, row.find(' '));
  const std::optional<FoundHeader> header = last_header(row.substr(0, longest_header));
  return prefixes_of(row).is_at_start || (header && row.starts_with(header->header.host + ":")) ||
         logged_time(row.substr(0, 20)) || row.starts_with("  File \"") || start == "Traceback" ||
         start == "srun:" || start == "slurmstepd:" ||
         (row.size() >= compared && row.substr(0, compared) == line_before.substr(0, compared));
}

bool is_left_open(std::string_view row) {
  return std::ranges::count(row, '(') > std::ranges::count(row, ')') ||
         std::ranges::count(row, '[') > std::ranges::count(row, ']') ||
         (has(row, "Watchdog caught") && !has(row, "timing out")) ||
         (has(row, ": opCount ") && !has(row, " stream "));
}

}  // namespace

// The longest lines of any log are often equally long. So a break must show itself: a row ends in
// the middle of something, rows of that width end in different ways, or several of NCCL's warnings
// go on.
size_t wrapped_width(std::string_view sample) {
  constexpr size_t narrowest = 40;
  constexpr size_t widest = 500;
  constexpr size_t ending = 12;
  std::vector<std::string> rows;
  std::map<size_t, size_t> rows_of_width;
  LineSplitter splitter;
  const auto keep = [&](const TextLine& row) {
    ++rows_of_width[columns_of(rows.emplace_back(unpadded(row.words)))];
  };
  splitter.split(sample, keep);
  splitter.finish(keep);
  // A few rows may be wider: they have tabs, or someone has typed them in.
  size_t wider = 0;
  for (auto entry = rows_of_width.rbegin(); entry != rows_of_width.rend(); ++entry) {
    const auto [width, count] = *entry;
    if (width < narrowest || wider > rows.size() / 10) break;
    std::set<std::string> endings;
    bool is_open = false;
    int warnings = 0;
    for (size_t i = 0; width <= widest && count > 2 * wider && i + 1 < rows.size(); ++i) {
      if (!reaches_edge(columns_of(rows[i]), width) || begins_line(rows[i + 1], rows[i])) continue;
      endings.insert(outline_of(std::string_view(rows[i]).substr(rows[i].size() - ending)));
      is_open = is_open || is_left_open(rows[i]);
      if (has(rows[i], " NCCL WARN ")) ++warnings;
    }
    if (is_open || endings.size() > 2 || warnings > 1) return width;
    wider += count;
  }
  return 0;
}

void Unwrapper::add(const TextLine& row, LineVisitor visit) {
  if (reaches_edge(last_width_, width_) && row.number == last_number_ + 1 &&
      line_.size() < longest_line && !begins_line(row.words, line_)) {
    if (last_width_ < width_ && !line_.ends_with(' ')) line_ += ' ';
  } else {
    finish(visit);
    first_.number = row.number;
  }
  line_ += unpadded(row.words);
  first_.is_cut = row.is_cut;
  last_number_ = row.number;
  last_width_ = columns_of(row.words);
}

void Unwrapper::finish(LineVisitor visit) {
  first_.words = line_;
  if (!line_.empty()) visit(first_);
  line_.clear();
}

}  // namespace shardcheck::traces
