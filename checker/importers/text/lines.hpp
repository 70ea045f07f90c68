#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/function_ref.hpp"

namespace shardcheck::traces {

/// A line that is not empty, without its end and its colours.
struct TextLine {
  std::string_view words;
  int64_t number = 0;
  bool is_cut = false;  ///< It is the last and has no line break, so it may end anywhere.
};

using LineVisitor = FunctionRef<void(const TextLine&)>;

/// A longer line comes in pieces.
constexpr size_t longest_line = size_t{1} << 20;

/// Cuts blocks of text into lines. A carriage return ends a line too, but line numbers count those
/// only in a file whose first block has no line feed.
class LineSplitter {
 public:
  void split(std::string_view block, LineVisitor visit);
  void finish(LineVisitor visit);

 private:
  void emit(std::string_view words, bool is_cut, LineVisitor visit) const;

  std::string pending_;
  int64_t number_ = 0;
  bool has_line_feeds_ = false;
};

}  // namespace shardcheck::traces
