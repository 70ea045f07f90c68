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

void run_links(std::span<const Chain::Link> links, DType compute, const KernelArgs& args) {
  const ChainCursor values(args.loops, links, compute, args.operands, args.result.shape());
  with_arithmetic_type(compute, [&](auto zero) { store<decltype(zero)>(values, args.result); });
}

}  // namespace

void run(const op::Map& map, const KernelArgs& args) {
  if (map.function == Function::copy) return copy_elements(args.operands[0], args.result);
  const auto count = int(args.operands.size());
  const Chain::Link only{map.function, {0, count > 1 ? 1 : 0, count > 2 ? 2 : 0}};
  run_links({&only, 1}, map.compute, args);
}

void run(const fused::Map& map, const KernelArgs& args) {
  run_links(map.chain.links, map.chain.compute, args);
}

}  // namespace shardcheck::kernels
