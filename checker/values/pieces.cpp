#include "checker/values/pieces.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "core/base/parallel.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

Tensor merged_all(Function merge, std::span<const Tensor> parts) {
  const std::vector<ElementCursor> cursors(parts.begin(), parts.end());
  Tensor result = Tensor::allocate({DType::float64, parts[0].shape()});
  parallel_ranges(result.count(), 16 * tile_size, [&](int64_t begin, int64_t end) {
    Tile<double> spare;
    for (int64_t first = begin; first < end; first += tile_size) {
      const int64_t count = std::min(tile_size, end - first);
      double* total = result.data_as<double>() + first;
      std::copy_n(cursors[0].read(first, count, spare.data()), count, total);
      for (const ElementCursor& cursor : std::span(cursors).subspan(1)) {
        const double* next = cursor.read(first, count, spare.data());
        if (merge == Function::add) {
          for (int64_t i = 0; i < count; ++i) total[i] += next[i];
        } else {
          for (int64_t i = 0; i < count; ++i) total[i] = apply(merge, total[i], next[i], 0.0);
        }
      }
    }
  });
  return result;
}

Tensor divided(const Tensor& tensor, int64_t divisor) {
  return divisor == 1 ? tensor
                      : merged(Function::div, tensor,
                               constant_tensor({DType::float64, tensor.shape()}, double(divisor)));
}

Tensor reduced_from(const Pieces& pieces, int rank, std::span<const Partial> partials) {
  if (partials.empty()) return pieces.of_rank[rank];
  const auto [axis, op] = partials.front();
  std::vector<Tensor> parts;
  for (const int member : pieces.mesh->group(rank, {axis}))
    parts.push_back(reduced_from(pieces, member, partials.subspan(1)));
  Tensor total = merged_all(merging_function(op), parts);
  if (op != Reduction::avg) return total;
  total = divided(total, pieces.mesh->size(axis));
  return is_floating(pieces.of_rank[rank].dtype()) ? total : dense_as(total, DType::int64);
}

}  // namespace

Tensor merged(Function merge, const Tensor& a, const Tensor& b) {
  return merged_all(merge, std::array{a, b});
}

int Pieces::first_holder() const {
  return int(std::ranges::find_if(of_rank, [](const Tensor& piece) { return bool(piece); }) -
             of_rank.begin());
}

bool Pieces::fit(const Shape& whole, const Placement& placement) const {
  for (int rank = 0; rank < mesh->rank_count(); ++rank) {
    if (of_rank[rank] && of_rank[rank].shape() != piece_shape(whole, placement, *mesh, rank))
      return false;
  }
  return true;
}

Tensor Pieces::reduced(int rank, const Placement& placement) const {
  return reduced_from(*this, rank, placement.partials);
}

Distance Pieces::distance_on(int rank, const Tensor& expected, const Placement& placement,
                             const Leeway& leeway) const {
  const Region region = piece_region(expected.shape(), placement, *mesh, rank);
  return distance(reduced(rank, placement), take_region(expected, region),
                  1 / double(placement.divisor), leeway.within(region));
}

Distance Pieces::distance_from(const Tensor& expected, const Placement& placement,
                               const Leeway& leeway) const {
  const std::vector<int> ranks = mesh->group(first_holder(), placement.cut_axes());
  std::vector<Distance> parts(ranks.size());
  const auto measure = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      parts[i] = distance_on(ranks[i], expected, placement, leeway);
  };
  // Small pieces are shared among the threads; a few large ones each use them all.
  constexpr int64_t small = 64 * tile_size;
  const int64_t piece = 1 + expected.count() / int64_t(ranks.size());
  const int64_t pieces_in_a_task =
      piece > 2 * small ? 32 : std::clamp<int64_t>(small / piece, 1, 32);
  parallel_ranges(int64_t(ranks.size()), pieces_in_a_task, measure);
  Distance whole;
  for (const Distance& part : parts) whole.include(part);
  return whole;
}

Tensor Pieces::assembled(const TensorType& type, const Placement& placement) const {
  Tensor whole = Tensor::allocate(type);
  for (const int rank : mesh->group(first_holder(), placement.cut_axes())) {
    put_region(divided(reduced(rank, placement), placement.divisor),
               piece_region(type.shape, placement, *mesh, rank), whole);
  }
  return whole;
}

double Pieces::replica_gap(int axis, const Placement& placement, const Leeway& leeway) const {
  const Axes along{axis};
  const int first = mesh->coordinate(first_holder(), axis);
  std::set<std::pair<const void*, const void*>> measured;
  double gap = 0;
  for (int rank = 0; rank < mesh->rank_count(); ++rank) {
    const Tensor& own = of_rank[rank];
    if (!own) continue;
    const Tensor& other = of_rank[mesh->member(rank, along, first)];
    if (own != other && measured.emplace(own.identity(), other.identity()).second)
      gap = worse(gap, distance(own, other, 1, {leeway.huge_from, leeway.huge_share}).error);
  }
  return gap / double(placement.divisor);
}

}  // namespace shardcheck
