#include "core/comm/record/footprint.hpp"

#include <algorithm>
#include <span>

namespace shardcheck {
namespace {

// A footprint, or one of the rows that its outer dims repeat.
struct Rows {
  int64_t offset;
  int64_t bytes;
  std::span<const Footprint::Repeat> repeats;

  int64_t stride() const { return repeats.empty() ? 0 : repeats[0].stride; }
  Rows row(int64_t index) const { return {offset + index * stride(), bytes, repeats.subspan(1)}; }
  int64_t end() const {
    int64_t last = offset + bytes;
    for (const Footprint::Repeat& repeat : repeats) last += (repeat.count - 1) * repeat.stride;
    return last;
  }
};

// Once `tries` are used up, rows that interleave are taken to overlap.
bool rows_overlap(const Rows& a, const Rows& b, int64_t& tries) {
  if (a.end() <= b.offset || b.end() <= a.offset) return false;
  if (a.stride() < b.stride()) return rows_overlap(b, a, tries);
  if (a.repeats.empty()) return true;
  const int64_t first = std::max<int64_t>(0, (b.offset - a.row(0).end()) / a.stride());
  const int64_t last = std::min(a.repeats[0].count - 1, (b.end() - a.offset) / a.stride());
  for (int64_t index = first; index <= last; ++index) {
    --tries;
    if (tries < 0 || rows_overlap(a.row(index), b, tries)) return true;
  }
  return false;
}

}  // namespace

bool overlap(const Footprint& a, const Footprint& b) {
  int64_t tries = 1 << 22;
  return a.bytes > 0 && b.bytes > 0 &&
         rows_overlap({a.offset, a.bytes, a.repeats}, {b.offset, b.bytes, b.repeats}, tries);
}

}  // namespace shardcheck
