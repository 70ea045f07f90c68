#include <algorithm>

#include "core/elements.hpp"
#include "core/error.hpp"
#include "core/half.hpp"
#include "core/parallel.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

template <class T>
void refuse_zero_divisors(Function function, const T* divisors, int64_t count) {
  if constexpr (std::is_integral_v<T>) {
    if ((function == Function::floor_div || function == Function::mod) &&
        std::find(divisors, divisors + count, 0) != divisors + count) {
      throw InputError("an integer is divided by zero");
    }
  }
}

template <class T>
void map_as(Function function, const Job& job) {
  std::vector<ElementCursor> operands;
  operands.reserve(job.operands.size());
  for (const Tensor& operand : job.operands) operands.emplace_back(operand, job.result.shape());
  const ElementCursor result(job.result);
  parallel_ranges(job.result.count(), grain, [&](int64_t begin, int64_t end) {
    std::array<Tile<T>, 3> spare;
    for (int64_t first = begin; first < end; first += tile_size) {
      const int64_t count = std::min(tile_size, end - first);
      const int64_t padded = (count + loop_width - 1) / loop_width * loop_width;
      std::array<const T*, 3> in{};
      for (size_t i = 0; i < operands.size(); ++i) {
        in[i] = operands[i].read(first, count, spare[i].data());
        if (padded == count) continue;
        if (in[i] != spare[i].data()) std::copy_n(in[i], count, spare[i].data());
        std::fill(spare[i].data() + count, spare[i].data() + padded, T(1));
        in[i] = spare[i].data();
      }
      std::fill(in.begin() + int(operands.size()), in.end(), in[0]);
      refuse_zero_divisors(function, in[1], count);
      T* direct = padded == count ? result.in_place<T>(first, count) : nullptr;
      job.loops.of<T>().map(function, direct ? direct : spare[0].data(), in[0], in[1], in[2],
                            padded);
      if (!direct) result.write(first, count, spare[0].data());
    }
  });
}

}  // namespace

void run(const op::Map& map, const Job& job) {
  if (map.function == Function::copy) return copy_elements(job.operands[0], job.result);
  with_arithmetic_type(map.compute, [&](auto zero) { map_as<decltype(zero)>(map.function, job); });
}

}  // namespace shardcheck::kernels
