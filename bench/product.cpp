// Times the packed product against Eigen's, on one core and with the same instructions, and
// against serial BLIS, which chooses its own.

#include <blis.h>

#include <algorithm>
#include <iostream>

#include "core/base/stopwatch.hpp"
#include "core/base/text.hpp"
#include "sim/vector/packed_product.hpp"

namespace shardcheck {
namespace {

constexpr int64_t side = 512;  // of the blocks that threads take
constexpr int repeats = 200;

template <class Multiply>
double best_gigaflops(const Multiply& multiply) {
  double best = 0;
  for (int i = 0; i < repeats; ++i) {
    const Stopwatch stopwatch;
    multiply();
    best = std::max(best, 2e-9 * side * side * side / stopwatch.seconds());
  }
  return best;
}

bool products_agree() {
  using Square = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Square a = Square::Random(side, side);
  Square b = Square::Random(side, side);
  Square by_eigen(side, side);
  Square packed(side, side);
  const double eigen_rate = best_gigaflops([&] { by_eigen.noalias() = a * b; });
  const double packed_rate = best_gigaflops([&] {
    PackedProduct<float>::multiply({.data = packed.data(), .stride = side, .row_major = true},
                                   {.data = a.data(), .stride = side, .row_major = true},
                                   {.data = b.data(), .stride = side, .row_major = true},
                                   {side, side, side});
  });
  Square by_blis(side, side);
  float one = 1;
  float zero = 0;
  const double blis_rate = best_gigaflops([&] {
    bli_sgemm(BLIS_NO_TRANSPOSE, BLIS_NO_TRANSPOSE, side, side, side, &one, a.data(), side, 1,
              b.data(), side, 1, &zero, by_blis.data(), side, 1);
  });
  std::cout << text(
      "{}: ours {:.0f} GFLOP/s, {:.2f} times Eigen's {:.0f}, {:.2f} times BLIS's {:.0f} ({})\n",
      SHARDCHECK_INSTRUCTION_SET, packed_rate, packed_rate / eigen_rate, eigen_rate,
      packed_rate / blis_rate, blis_rate, bli_arch_string(bli_arch_query_id()));
  return packed.isApprox(by_eigen) && packed.isApprox(by_blis);
}

}  // namespace
}  // namespace shardcheck

int main() { return shardcheck::products_agree() ? 0 : 1; }
