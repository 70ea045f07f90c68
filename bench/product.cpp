// Times the packed product against Eigen's, on one core and with the same instructions.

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
    const Stopwatch probe;
    multiply();
    best = std::max(best, 2e-9 * side * side * side / probe.seconds());
  }
  return best;
}

bool products_agree() {
  using Square = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Square a = Square::Random(side, side);
  const Square b = Square::Random(side, side);
  Square by_eigen(side, side);
  Square packed(side, side);
  const double eigen_rate = best_gigaflops([&] { by_eigen.noalias() = a * b; });
  const double packed_rate = best_gigaflops([&] {
    PackedProduct<float>::multiply({packed.data(), side, true}, {a.data(), side, true},
                                   {b.data(), side, true}, {side, side, side});
  });
  std::cout << text("{}: Eigen {:.0f} GFLOP/s, ours {:.0f}, which is {:.2f} times\n",
                    SHARDCHECK_INSTRUCTION_SET, eigen_rate, packed_rate, packed_rate / eigen_rate);
  return packed.isApprox(by_eigen);
}

}  // namespace
}  // namespace shardcheck

int main() { return shardcheck::products_agree() ? 0 : 1; }
