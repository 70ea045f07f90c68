#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/ops/matrix_product.hpp"
#include "core/tensor/half.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

// Threads share a product by blocks of its result. Each packs the operands again, so they are as
// large as keeps all threads busy.
constexpr int64_t block_rows = 1024;
constexpr int64_t block_columns = 512;
constexpr int64_t widest_tile = 64;
constexpr int64_t least_side = 2 * widest_tile;
constexpr int64_t least_task_operations = int64_t{1} << 20;

int64_t steps_in(int64_t length, int64_t step) { return (length + step - 1) / step; }

// One of some nearly equal parts of a side. It ends at a multiple of `step`, or with the side.
Interval part_of(int64_t side, int64_t step, int64_t parts, int64_t part) {
  const auto edge = [&](int64_t at) {
    return std::min(side, steps_in(side, step) * at / parts * step);
  };
  return {edge(part), edge(part + 1) - edge(part)};
}

// How many blocks lie down and across each matrix.
struct Grid {
  int64_t down;
  int64_t across;
};

Grid split(const Loops& loops, const MatrixStack& c, int64_t matrices) {
  int64_t down = steps_in(c.rows(), block_rows);
  // Eigen rounds by the sizes of a block, so those must not depend on the threads.
  if (!loops.has_packed_product || is_thin(c.rows(), c.columns()))
    return {down, steps_in(c.columns(), block_columns / 2)};
  int64_t across = steps_in(c.columns(), block_columns);
  const int64_t threads = threads_at_hand();
  const auto leaves_threads_idle = [&] {
    const int64_t blocks = matrices * down * across;
    return blocks % threads != 0 && blocks < 8 * threads;
  };
  while (leaves_threads_idle()) {
    const bool is_tall = c.rows() / down >= c.columns() / across;
    if ((is_tall ? c.rows() / (down + 1) : c.columns() / (across + 1)) < least_side) break;
    ++(is_tall ? down : across);
  }
  return {down, across};
}

template <class T>
void multiply(const Loops& loops, const MatrixStack& c, const MatrixStack& a,
              const MatrixStack& b) {
  const int64_t matrices = c.tensor.count() / (c.rows() * c.columns());
  const Grid grid = split(loops, c, matrices);
  const int64_t blocks = matrices * grid.down * grid.across;
  const int64_t operations = c.tensor.count() / blocks * a.columns();
  parallel_ranges(blocks, 1 + least_task_operations / operations, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t matrix = block / (grid.down * grid.across);
      const Interval rows = part_of(c.rows(), 1, grid.down, block % grid.down);
      const Interval columns =
          part_of(c.columns(), widest_tile, grid.across, block / grid.down % grid.across);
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
