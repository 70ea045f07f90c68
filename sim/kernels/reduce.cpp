#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/mesh/mesh.hpp"
#include "core/tensor/elements.hpp"
#include "core/tensor/half.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

// Tiles are reduced in their own type, and their results are merged in this one.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

// `cursor` walks the kept dims and then the reduced ones.
template <class T>
void reduce_rows(const Loops& loops, Reduction reduction, const ChainCursor& cursor, int64_t length,
                 SmallVector<Total<T>, 64>& totals) {
  const auto rows = int64_t(totals.size());
  if (length <= tile_size) {
    const int64_t rows_in_tile = tile_size / length;
    parallel_ranges(rows, grain / length, [&](int64_t begin, int64_t end) {
      Tile<T> spare;
      Tile<T> results;
      for (int64_t row = begin; row < end; row += rows_in_tile) {
        const int64_t count = std::min(rows_in_tile, end - row);
        const T* values = cursor.read(row * length, count * length, spare.data());
        loops.of<T>().reduce_rows(reduction, results.data(), values, count, length);
        std::copy_n(results.data(), count, totals.data() + row);
      }
    });
    return;
  }
  const Function merge = merging_function(reduction);
  const int64_t spans = (length + grain - 1) / grain;
  SmallVector<Total<T>, 64> partial(rows * spans, neutral_element<Total<T>>(reduction));
  parallel_ranges(
      rows * spans, std::max<int64_t>(1, grain / length), [&](int64_t begin, int64_t end) {
        Tile<T> spare;
        for (int64_t span = begin; span < end; ++span) {
          const int64_t stop = std::min(length, (span % spans + 1) * grain);
          for (int64_t at = span % spans * grain; at < stop; at += tile_size) {
            const int64_t count = std::min(tile_size, stop - at);
            T result{};
            const T* values = cursor.read(span / spans * length + at, count, spare.data());
            loops.of<T>().reduce_rows(reduction, &result, values, 1, count);
            partial[span] = apply<Total<T>>(merge, partial[span], result, 0);
          }
        }
      });
  loops.of<Total<T>>().reduce_rows(reduction, totals.data(), partial.data(), rows, spans);
}

// `cursor` walks the reduced dims and then the kept ones.
template <class T>
void reduce_columns(const Loops& loops, Reduction reduction, const ChainCursor& cursor,
                    int64_t rows, SmallVector<T, 64>& totals) {
  const auto columns = int64_t(totals.size());
  const auto reduce_range = [&](int64_t first, int64_t end) {
    const int64_t count = end - first;
    const int64_t padded = padded_count(count);
    Tile<T> spare;
    Tile<T> running;
    std::fill_n(spare.data(), padded, T(0));
    std::fill_n(running.data(), padded, neutral_element<T>(reduction));
    for (int64_t row = 0; row < rows; ++row) {
      const T* values = cursor.read(row * columns + first, count, spare.data());
      if (padded != count && values != spare.data()) {
        std::copy_n(values, count, spare.data());
        values = spare.data();
      }
      loops.of<T>().map(merging_function(reduction), running.data(), running.data(), values, values,
                        padded);
    }
    std::copy_n(running.data(), count, totals.data() + first);
  };
  // Whole rows are read in the order of memory, so they are cut only to give other threads work.
  const bool is_shared = threads_at_hand() > 1 && rows * tile_size > 4 * grain;
  parallel_ranges(columns, is_shared ? tile_size / 4 : tile_size, reduce_range);
}

// Whether the elements that lie closest in memory belong to different results.
bool keeps_innermost(const Tensor& x, const std::vector<int>& reduced) {
  int innermost = -1;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (x.shape()[dim] > 1 && (innermost < 0 || x.strides()[dim] <= x.strides()[innermost])) {
      innermost = dim;
    }
  }
  return !contains(reduced, innermost);
}

// `x` is laid out as the value of `links` would be. With no links it is the operand itself.
void reduce_links(const op::Reduce& reduce, const Tensor& x, std::span<const Chain::Link> links,
                  const KernelArgs& args) {
  const bool by_columns = keeps_innermost(x, reduce.dims) && args.result.count() >= loop_width;
  SmallVector<int> order;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (!contains(reduce.dims, dim)) order.push_back(dim);
  }
  order.insert(by_columns ? order.begin() : order.end(), reduce.dims.begin(), reduce.dims.end());
  SmallVector<Tensor> leaves;
  for (const Tensor& leaf : args.operands)
    leaves.push_back(leaf.broadcast_to(x.shape()).permuted(order));
  const ChainCursor cursor(args.loops, links, x.dtype(), leaves, leaves[0].shape());
  const int64_t terms = x.count() / args.result.count();
  with_arithmetic_type(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    SmallVector<Total<T>, 64> totals(args.result.count(),
                                     neutral_element<Total<T>>(reduce.reduction));
    if (x.count() > 0 && by_columns) {
      reduce_columns(args.loops, reduce.reduction, cursor, terms, totals);
    } else if (x.count() > 0) {
      reduce_rows<T>(args.loops, reduce.reduction, cursor, terms, totals);
    }
    for (Total<T>& total : totals) total = apply<Total<T>>(Function::div, total, reduce.divisor, 0);
    ElementCursor(args.result).write(0, args.result.count(), totals.data());
  });
}

}  // namespace

void run(const op::Reduce& reduce, const KernelArgs& args) {
  reduce_links(reduce, args.operands[0], {}, args);
}

// A chain's value is added up as it would be if it had been stored.
void run(const fused::Reduce& reduce, const KernelArgs& args) {
  const Chain& chain = reduce.chain;
  reduce_links(reduce.reduce, Tensor({chain.compute, chain.shape}, nullptr), chain.links, args);
}

}  // namespace shardcheck::kernels
