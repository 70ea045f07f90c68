#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/ops/matrix_product.hpp"
#include "core/tensor/half.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

// Threads share a product by blocks of its result. Each packs the right operand again, so they are
// tall. They are as narrow as a packed panel, and end at the edge of a tile.
constexpr int64_t block_rows = 1024;
constexpr int64_t block_columns = 256;
constexpr int64_t widest_tile = 64;
constexpr int64_t least_task_operations = int64_t{1} << 20;

Interval columns_of_block(int64_t columns, int64_t blocks, int64_t block) {
  const int64_t tiles = (columns + widest_tile - 1) / widest_tile;
  const auto edge = [&](int64_t at) {
    return std::min(columns, tiles * at / blocks * widest_tile);
  };
  return {edge(block), edge(block + 1) - edge(block)};
}

template <class T>
void multiply(const Loops& loops, const MatrixStack& c, const MatrixStack& a,
              const MatrixStack& b) {
  const int64_t down = (c.rows() + block_rows - 1) / block_rows;
  const int64_t across = (c.columns() + block_columns - 1) / block_columns;
  const int64_t blocks = c.tensor.count() / (c.rows() * c.columns()) * down * across;
  const int64_t operations = c.tensor.count() / blocks * a.columns();
  parallel_ranges(blocks, 1 + least_task_operations / operations, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t matrix = block / (down * across);
      const Interval rows = chunk_of(c.rows(), down, block / across % down);
      const Interval columns = columns_of_block(c.columns(), across, block % across);
      if (rows.length == 0 || columns.length == 0) continue;
      loops.of<T>().multiply(matrix_at<T>(c, matrix).from(rows.start, columns.start),
                             matrix_at<const T>(a, matrix).from(rows.start, 0),
                             matrix_at<const T>(b, matrix).from(0, columns.start),
                             {rows.length, columns.length, a.columns()});
    }
  });
}

}  // namespace

void run(const op::Contract& contract, const KernelArgs& args) {
  contract_by_products(contract, args.operands, args.result, args.device,
                       [&](const MatrixStack& c, const MatrixStack& a, const MatrixStack& b) {
                         with_arithmetic_type(c.tensor.dtype(), [&](auto zero) {
                           multiply<decltype(zero)>(args.loops, c, a, b);
                         });
                       });
}

void run(const op::GroupedProduct& product, const KernelArgs& args) {
  grouped_by_contractions(product, args.operands, args.result, args.device);
}

}  // namespace shardcheck::kernels
