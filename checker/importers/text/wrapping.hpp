#pragma once

#include "checker/importers/text/lines.hpp"

// Text that is copied from a terminal has a line break wherever a line reached the window's edge.
namespace shardcheck::traces {

/// The width at which the lines of `sample` were broken; 0 if they were not.
size_t wrapped_width(std::string_view sample);

/// Joins the rows of such text again. A line has the number of its first row.
class Unwrapper {
 public:
  explicit Unwrapper(size_t width) : width_(width) {}

  void add(const TextLine& row, LineVisitor visit);
  void finish(LineVisitor visit);

 private:
  size_t width_;
  std::string line_;
  TextLine first_;
  int64_t last_number_ = 0;
  size_t last_width_ = 0;
};

}  // namespace shardcheck::traces
