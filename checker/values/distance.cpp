#include "checker/values/distance.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include <array>
#include "core/base/parallel.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/half.hpp"

namespace shardcheck {
namespace {

constexpr int64_t grain = 64 * tile_size;

// Running results side by side let the compiler vectorise. A maximum drops NaN, but a sum keeps it.
template <class T>
Distance measure(const ElementCursor& got, const ElementCursor& expected, T scale, int64_t begin,
                 int64_t end) {
  constexpr int64_t lanes = 32 / sizeof(T);
  Tile<T> spare_got;
  Tile<T> spare_expected;
  std::array<T, lanes> errors{};
  std::array<T, lanes> sizes{};
  std::array<T, lanes> error_sums{};
  std::array<T, lanes> size_sums{};
  const auto include = [&](int64_t lane, T scaled, T wanted) {
    const T apart = std::fabs(scaled - wanted);
    const T gap = scaled == wanted ? 0 : apart;
    const T size = std::fabs(wanted);
    errors[lane] = errors[lane] > gap ? errors[lane] : gap;
    sizes[lane] = sizes[lane] > size ? sizes[lane] : size;
    error_sums[lane] += gap;
    size_sums[lane] += size;
  };
  for (int64_t first = begin; first < end; first += tile_size) {
    const int64_t count = std::min(tile_size, end - first);
    const T* a = got.read(first, count, spare_got.data());
    const T* b = expected.read(first, count, spare_expected.data());
    int64_t i = 0;
    for (; i + lanes <= count; i += lanes) {
#pragma omp simd
      for (int64_t lane = 0; lane < lanes; ++lane) include(lane, a[i + lane] * scale, b[i + lane]);
    }
    for (; i < count; ++i) include(0, a[i] * scale, b[i]);
  }
  Distance found;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    found.include({std::isnan(error_sums[lane]) ? error_sums[lane] : errors[lane],
                   std::isnan(size_sums[lane]) ? size_sums[lane] : sizes[lane]});
  }
  return found;
}

// Above 2^53, neighbouring whole numbers are the same double.
Distance measure_whole_numbers(const ElementCursor& got, const ElementCursor& expected,
                               int64_t begin, int64_t end) {
  const auto apart = [](int64_t a, int64_t b) {
    return uint64_t(std::max(a, b)) - uint64_t(std::min(a, b));
  };
  Tile<int64_t> spare_got;
  Tile<int64_t> spare_expected;
  uint64_t error = 0;
  uint64_t size = 0;
  for (int64_t first = begin; first < end; first += tile_size) {
    const int64_t count = std::min(tile_size, end - first);
    const int64_t* a = got.read(first, count, spare_got.data());
    const int64_t* b = expected.read(first, count, spare_expected.data());
    for (int64_t i = 0; i < count; ++i) {
      error = std::max(error, apart(a[i], b[i]));
      size = std::max(size, apart(b[i], 0));
    }
  }
  return {double(error), double(size)};
}

Distance measure_beyond(const Leeway& leeway, const ElementCursor& got,
                        const ElementCursor& expected, double scale, int64_t begin, int64_t end) {
  Tile<double> spare_got;
  Tile<double> spare_expected;
  Tile<double> spare_slack = {};
  Distance found;
  for (int64_t first = begin; first < end; first += tile_size) {
    const int64_t count = std::min(tile_size, end - first);
    const double* a = got.read(first, count, spare_got.data());
    const double* b = expected.read(first, count, spare_expected.data());
    const double* slack = leeway.slack
                              ? ElementCursor(leeway.slack).read(first, count, spare_slack.data())
                              : spare_slack.data();
    for (int64_t i = 0; i < count; ++i) {
      const double size = std::fabs(b[i]);
      double gap = a[i] * scale == b[i] ? 0 : std::fabs(a[i] * scale - b[i]);
      if (gap > 0 && std::isfinite(gap))
        gap -= slack[i] + (size >= leeway.huge_from ? leeway.huge_share * size : 0);
      found.include({gap, size});
    }
  }
  return found;
}

bool fits_float(const Tensor& tensor) { return arithmetic_type(tensor.dtype()) == DType::float32; }

}  // namespace

double worse(double a, double b) { return a > b || std::isnan(a) ? a : b; }

void Distance::include(const Distance& other) {
  error = worse(error, other.error);
  magnitude = worse(magnitude, other.magnitude);
}

Leeway Leeway::within(const Region& region) const {
  return {huge_from, huge_share, slack ? take_region(slack, region) : slack};
}

Distance distance(const Tensor& got, const Tensor& expected, double scale, const Leeway& leeway) {
  const ElementCursor a(got);
  const ElementCursor b(expected);
  const bool in_float = fits_float(got) && fits_float(expected);
  const bool are_whole = !is_floating(got.dtype()) && !is_floating(expected.dtype()) && scale == 1;
  const auto part = [&](int64_t begin, int64_t end) {
    if (are_whole) return measure_whole_numbers(a, b, begin, end);
    if (leeway.slack || std::isfinite(leeway.huge_from))
      return measure_beyond(leeway, a, b, scale, begin, end);
    return in_float ? measure<float>(a, b, float(scale), begin, end)
                    : measure<double>(a, b, scale, begin, end);
  };
  if (got.count() <= grain) return part(0, got.count());
  std::vector<Distance> parts((got.count() + grain - 1) / grain);
  parallel_ranges(got.count(), grain,
                  [&](int64_t begin, int64_t end) { parts[begin / grain] = part(begin, end); });
  Distance whole;
  for (const Distance& one : parts) whole.include(one);
  return whole;
}

}  // namespace shardcheck
