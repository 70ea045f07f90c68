#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/tensor/half.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

template <class T>
void store(const ChainCursor& values, const Tensor& result) {
  const ElementCursor target(result);
  parallel_ranges(result.count(), grain, [&](int64_t begin, int64_t end) {
    Tile<T> spare;
    for (int64_t first = begin; first < end; first += tile_size) {
      const int64_t count = std::min(tile_size, end - first);
      T* direct = padded_count(count) == count ? target.in_place<T>(first, count) : nullptr;
      const T* found = values.read(first, count, direct ? direct : spare.data());
      if (!direct) target.write(first, count, found);
    }
  });
}

}  // namespace

void run(const op::Map& map, const Job& job) {
  if (!job.chain && map.function == Function::copy)
    return copy_elements(job.operands[0], job.result);
  const auto count = int(job.operands.size());
  const Chain::Link only{map.function, {0, count > 1 ? 1 : 0, count > 2 ? 2 : 0}};
  const ChainCursor values(job.loops, job.chain ? job.chain->links : std::span(&only, 1),
                           map.compute, job.operands, job.result.shape());
  with_arithmetic_type(map.compute, [&](auto zero) { store<decltype(zero)>(values, job.result); });
}

}  // namespace shardcheck::kernels
