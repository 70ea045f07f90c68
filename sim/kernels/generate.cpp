// Kernels that make a tensor from no other.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/parallel.hpp"
#include "core/tensor/elements.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {

void run(const op::Full& full, const KernelArgs& args) {
  const Tensor scalar = Tensor::allocate({args.result.dtype(), {}});
  is_floating(scalar.dtype()) ? ElementCursor(scalar).write(0, 1, &full.real)
                              : ElementCursor(scalar).write(0, 1, &full.integer);
  copy_elements(scalar, args.result);
}

void run(const op::Iota& /*iota*/, const KernelArgs& args) {
  auto* values = args.result.data_as<int64_t>();
  std::iota(values, values + args.result.count(), 0);
}

void run(const op::Literal& literal, const KernelArgs& args) {
  copy_elements(literal.values, args.result);
}

void run(const op::Random& random, const KernelArgs& args) {
  const auto step = uint32_t(*args.operands[0].data_as<int64_t>());
  const auto draw = random.distribution == op::Distribution::normal ? args.loops.draw_normal
                                                                    : args.loops.draw_uniform;
  const ElementCursor result(args.result);
  const bool indexed = args.operands.size() > 1;
  const ElementCursor indices(indexed ? args.operands[1] : args.result, args.result.shape());
  parallel_ranges(args.result.count(), grain, [&](int64_t begin, int64_t end) {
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
      if (!is_floating(args.result.dtype())) {
        for (int64_t i = 0; i < count; ++i) draws[i] = std::floor(draws[i]);
      }
      result.write(first, count, draws.data());
    }
  });
}

}  // namespace shardcheck::kernels
