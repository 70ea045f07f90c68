// Kernels that make a tensor from no other.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/parallel.hpp"
#include "core/tensor/elements.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {

void run(const op::Full& full, const Job& job) {
  const Tensor scalar = Tensor::allocate({job.result.dtype(), {}});
  is_floating(scalar.dtype()) ? ElementCursor(scalar).write(0, 1, &full.real)
                              : ElementCursor(scalar).write(0, 1, &full.integer);
  copy_elements(scalar, job.result);
}

void run(const op::Iota& /*iota*/, const Job& job) {
  auto* values = job.result.data_as<int64_t>();
  std::iota(values, values + job.result.count(), 0);
}

void run(const op::Literal& literal, const Job& job) { copy_elements(literal.values, job.result); }

void run(const op::Random& random, const Job& job) {
  const auto step = uint32_t(*job.operands[0].data_as<int64_t>());
  const auto draw = random.distribution == op::Distribution::normal ? job.loops.draw_normal
                                                                    : job.loops.draw_uniform;
  const ElementCursor result(job.result);
  const bool indexed = job.operands.size() > 1;
  const ElementCursor indices(indexed ? job.operands[1] : job.result, job.result.shape());
  parallel_ranges(job.result.count(), grain, [&](int64_t begin, int64_t end) {
    Tile<double> draws;
    Tile<int64_t> spare;
    for (int64_t first = begin; first < end; first += tile_size) {
      const int64_t count = std::min(tile_size, end - first);
      if (indexed) {
        const int64_t* index = indices.read(first, count, spare.data());
        std::array<double, 4> block{};
        for (int64_t i = 0; i < count; ++i) {
          if (i == 0 || index[i] / 4 != index[i - 1] / 4)
            draw(block.data(), random.key, step, index[i] / 4, 1);
          draws[i] = block[index[i] % 4];
        }
      } else {
        draw(draws.data(), random.key, step, first / 4, (count + 3) / 4);
      }
      for (int64_t i = 0; i < count; ++i) draws[i] = random.shift + random.scale * draws[i];
      if (!is_floating(job.result.dtype())) {
        for (int64_t i = 0; i < count; ++i) draws[i] = std::floor(draws[i]);
      }
      result.write(first, count, draws.data());
    }
  });
}

}  // namespace shardcheck::kernels
