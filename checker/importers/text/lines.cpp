#include "checker/importers/text/lines.hpp"

#include <algorithm>

#include "checker/importers/text/fields.hpp"

namespace shardcheck::traces {

void LineSplitter::split(std::string_view block, LineVisitor visit) {
  if (number_ == 0) {
    number_ = 1;
    has_line_feeds_ = has(block, "\n");
    if (block.starts_with(byte_order_mark)) block.remove_prefix(byte_order_mark.size());
  }
  size_t next_feed = block.find('\n');
  size_t next_return = block.find('\r');
  size_t start = 0;
  for (size_t end = std::min(next_feed, next_return); end != nowhere;
       end = std::min(next_feed, next_return)) {
    const std::string_view words = block.substr(start, end - start);
    emit(pending_.empty() ? words : pending_.append(words), /*is_cut=*/false, visit);
    pending_.clear();
    start = end + 1;
    if (end == next_feed || !has_line_feeds_) ++number_;
    (end == next_feed ? next_feed : next_return) = block.find(block[end], start);
  }
  pending_ += block.substr(start);
  if (pending_.size() < longest_line) return;
  emit(pending_, /*is_cut=*/false, visit);
  pending_.clear();
}

void LineSplitter::finish(LineVisitor visit) { emit(pending_, /*is_cut=*/true, visit); }

void LineSplitter::emit(std::string_view words, bool is_cut, LineVisitor visit) const {
  std::string plain;
  if (has(words, "\x1b[")) words = plain = without_colour_codes(words);
  if (!words.empty()) visit({words, number_, is_cut});
}

}  // namespace shardcheck::traces
