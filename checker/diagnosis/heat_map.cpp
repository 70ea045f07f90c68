#include "checker/diagnosis/heat_map.hpp"

#include <algorithm>

#include "checker/values/distance.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {

HeatMap heat_map(const Tensor& got, const Tensor& expected, double bound) {
  constexpr int64_t most_cells_a_side = 64;
  if (got.count() == 0) return {};
  const int64_t across = got.ndim() == 0 ? 1 : got.shape().back();
  const int64_t down = got.count() / across;
  HeatMap map{.shape = got.shape(),
              .rows = std::min(down, most_cells_a_side),
              .columns = std::min(across, most_cells_a_side),
              .bound = bound};
  const auto share = [](int64_t size, int64_t parts, int64_t index) {
    return Interval{size * index / parts, size * (index + 1) / parts - size * index / parts};
  };
  const Tensor a = dense_in_shape(got, {down, across});
  const Tensor b = dense_in_shape(expected, {down, across});
  for (int64_t cell = 0; cell < map.rows * map.columns; ++cell) {
    const Interval rows = share(down, map.rows, cell / map.columns);
    const Interval columns = share(across, map.columns, cell % map.columns);
    map.errors.push_back(
        distance(a.narrow(0, rows).narrow(1, columns), b.narrow(0, rows).narrow(1, columns)).error);
  }
  return map;
}

}  // namespace shardcheck
