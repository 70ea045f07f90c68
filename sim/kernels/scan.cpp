// Kernels that need all of a row at once.
#include <algorithm>
#include <numeric>

#include "core/base/parallel.hpp"
#include "core/tensor/elements.hpp"
#include "sim/kernels/kernels.hpp"

namespace shardcheck::kernels {
namespace {

// Calls `transform(row, length, results)` for each row along `dim`. `results` is as long as `row`,
// and as much of it is kept as the result holds.
template <class In, class Out, class Transform>
void transform_rows(const KernelArgs& args, int dim, const Transform& transform) {
  SmallVector<int> order(args.result.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + dim, order.begin() + dim + 1, order.end());
  const ElementCursor from(args.operands[0].permuted(order));
  const ElementCursor to(args.result.permuted(order));
  const int64_t length = args.operands[0].shape()[dim];
  const int64_t kept = args.result.shape()[dim];
  parallel_ranges(args.result.count() / kept, 1 + grain / length, [&](int64_t begin, int64_t end) {
    SmallVector<In, 64> spare(length);
    SmallVector<Out, 64> results(length);
    for (int64_t row = begin; row < end; ++row) {
      transform(from.read(row * length, length, spare.data()), length, results.data());
      to.write(row * kept, kept, results.data());
    }
  });
}

template <class T>
void running_sums(const op::Cumsum& cumsum, const KernelArgs& args) {
  transform_rows<T, T>(args, cumsum.dim, [&](const T* row, int64_t length, T* sums) {
    T total = 0;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = cumsum.reverse ? length - 1 - i : i;
      sums[at] = total = apply<T>(Function::add, total, row[at], 0);
    }
  });
}

template <class T>
void top_indices(const op::TopIndices& top, const KernelArgs& args) {
  const int64_t kept = args.result.shape()[top.dim];
  transform_rows<T, int64_t>(args, top.dim, [&](const T* row, int64_t length, int64_t* indices) {
    std::iota(indices, indices + length, 0);
    std::partial_sort(indices, indices + kept, indices + length, [&](int64_t i, int64_t j) {
      return comes_before(row[i], i, row[j], j, top.largest);
    });
  });
}

}  // namespace

void run(const op::Cumsum& cumsum, const KernelArgs& args) {
  is_floating(args.result.dtype()) ? running_sums<double>(cumsum, args)
                                   : running_sums<int64_t>(cumsum, args);
}

void run(const op::TopIndices& top, const KernelArgs& args) {
  is_floating(args.operands[0].dtype()) ? top_indices<double>(top, args)
                                        : top_indices<int64_t>(top, args);
}

}  // namespace shardcheck::kernels
