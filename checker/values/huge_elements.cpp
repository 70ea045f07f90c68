#include "checker/values/huge_elements.hpp"

#include <algorithm>
#include <array>

#include "checker/values/distance.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck {
namespace {

// A binade holds the numbers between two powers of 2. It is numbered as a double's exponent is.
int binade_of(double value) { return int((same_bits<uint64_t>(value) >> 52) & 0x7FF); }
double start_of(int binade) { return same_bits<double>(uint64_t(binade) << 52); }

constexpr int infinite_binade = 0x7FF;

class Histogram {
 public:
  void add(const double* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      Binade& binade = binades_[binade_of(values[i])];
      ++binade.count;
      binade.largest = std::max(binade.largest, std::fabs(values[i]));
    }
  }

  // The highest binade below `above` that has elements, or -1.
  int highest_below(int above) const {
    int binade = above - 1;
    while (binade >= 0 && binades_[binade].count == 0) --binade;
    return binade;
  }

  // The lowest binade that `top` reaches without crossing a wide gap.
  int bottom_of_tier(int top) const {
    constexpr int wide_gap = 7;
    for (int next = highest_below(top); next >= 0 && top - next < wide_gap;
         next = highest_below(top))
      top = next;
    return top;
  }

  int64_t count_in(int lowest, int highest) const {
    int64_t count = 0;
    for (int binade = lowest; binade <= highest; ++binade) count += binades_[binade].count;
    return count;
  }

  double largest_in(int binade) const { return binade < 0 ? 0 : binades_[binade].largest; }

 private:
  struct Binade {
    int64_t count = 0;
    double largest = 0;
  };

  std::array<Binade, infinite_binade + 1> binades_ = {};
};

// Real values that are all large may have a gap beneath them too, above one that is small by chance
// or is the noise of their cancelling. But they are many and spread out, as a mask's are not.
bool is_huge_tier(const Histogram& histogram, int bottom, int top) {
  constexpr int narrow_spread = 2;
  constexpr double noise = 0x1p-30;
  const int beneath = histogram.highest_below(bottom);
  if (is_modest(start_of(bottom)) || beneath < 0) return false;
  if (beneath > 0 && histogram.largest_in(beneath) < noise) return false;
  return top - bottom <= narrow_spread ||
         histogram.count_in(bottom, top) <= histogram.count_in(1, beneath);
}

}  // namespace

Magnitudes magnitudes_of(const Tensor& tensor, double largest) {
  if (is_modest(largest)) return {largest};
  const ElementCursor cursor(tensor);
  Histogram histogram;
  Tile<double> spare;
  for (int64_t first = 0; first < tensor.count(); first += tile_size) {
    const int64_t count = std::min(tile_size, tensor.count() - first);
    histogram.add(cursor.read(first, count, spare.data()), count);
    // Most large tensors show at once that they have no gap.
    if (first == 0 && std::isfinite(largest) &&
        is_modest(start_of(histogram.bottom_of_tier(binade_of(largest)))))
      return {largest};
  }
  double huge_from = HUGE_VAL;
  int top = histogram.highest_below(infinite_binade);
  if (top < 0) return {0, huge_from, std::nullopt};
  const double largest_finite = std::isfinite(largest) ? largest : histogram.largest_in(top);
  while (top > 0) {
    const int bottom = histogram.bottom_of_tier(top);
    if (!is_huge_tier(histogram, bottom, top)) break;
    huge_from = start_of(bottom - 1);  // With room for the other side's rounding.
    top = histogram.highest_below(bottom);
  }
  return {std::isinf(huge_from) ? largest_finite : histogram.largest_in(top), huge_from,
          largest_finite};
}

double ordinary_magnitude(const Tensor& tensor) {
  return magnitudes_of(tensor, magnitude(tensor)).ordinary;
}

}  // namespace shardcheck
