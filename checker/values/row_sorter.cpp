#include "checker/values/row_sorter.hpp"

#include <algorithm>
#include <numeric>

#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

// A slot is one element of the tensor of chosen experts, numbered row-major.
class Slots {
 public:
  Slots(const Probe& routing, const std::vector<Tensor>& pieces, const Mesh& mesh, int first_rank)
      : routing_(routing), mesh_(mesh) {
    const Tensor whole = Tensor::allocate(routing.type);
    for (const int rank : mesh.group(first_rank, routing.placement.cut_axes()))
      put_region(pieces[rank], region_of(rank), whole);
    experts_ = values_of<int64_t>(whole);
    std::vector<int64_t> slots(experts_.size());
    std::iota(slots.begin(), slots.end(), 0);
    numbers_ = tensor_of(routing.type, slots);
    sort_by_expert(slots);
    row_of_slot_.resize(slots.size());
    for (size_t row = 0; row < slots.size(); ++row) row_of_slot_[slots[row]] = int64_t(row);
  }

  /// The whole tensor's rows that `rank` holds, in its own order.
  std::vector<int64_t> rows_on(int rank, const Probe::RoutedDim& routed) const {
    Cuts expert_cuts;
    Axes exchanged;
    for (const int axis : routed.expert_axes) {
      expert_cuts.push_back({axis});
      if (routing_.placement.cut_by(axis)) exchanged.push_back(axis);
    }
    const Segments own = piece_segments(routed.experts, expert_cuts, mesh_, rank);
    std::vector<int64_t> held;
    for (const int sender : own.empty() ? std::vector<int>{} : mesh_.group(rank, exchanged)) {
      for (const int64_t slot : values_of<int64_t>(take_region(numbers_, region_of(sender)))) {
        const int64_t place = experts_[slot] - own[0].start;
        if (place >= 0 && place < own[0].length) held.push_back(slot);
      }
    }
    sort_by_expert(held);
    for (int64_t& slot : held) slot = row_of_slot_[slot];
    return held;
  }

 private:
  Region region_of(int rank) const {
    return piece_region(routing_.type.shape, routing_.placement, mesh_, rank);
  }

  void sort_by_expert(std::vector<int64_t>& slots) const {
    std::ranges::stable_sort(slots, {}, [&](int64_t slot) { return experts_[slot]; });
  }

  const Probe& routing_;
  const Mesh& mesh_;
  std::vector<int64_t> experts_;
  Tensor numbers_;
  std::vector<int64_t> row_of_slot_;
};

}  // namespace

void RowSorter::observe(int probe, int microbatch, int rank, const Tensor& piece) {
  const Probe& probed = mesh_.probes[probe];
  if (probed.routed.empty() && probed.role != Probe::Role::routing)
    return sink_.observe(probe, microbatch, rank, piece);
  const Mesh& mesh = mesh_.mesh;
  Arriving& arriving = arriving_[{probe, microbatch}];
  arriving.of_rank.resize(mesh.rank_count());
  arriving.of_rank[rank] = piece;
  if (probed.routed.empty() || ++arriving.count < probed.holder_count(mesh)) return;
  std::vector<Tensor> pieces = std::move(arriving.of_rank);
  arriving_.erase({probe, microbatch});
  for (const Probe::RoutedDim& routed : probed.routed) {
    for (const std::vector<int>& group : mesh.groups(axes_of(probed.placement.cuts[routed.dim]))) {
      if (pieces[group[0]]) sort_group(probed, routed, microbatch, group, pieces);
    }
  }
  for (int holder = 0; holder < mesh.rank_count(); ++holder) {
    if (pieces[holder]) sink_.observe(probe, microbatch, holder, pieces[holder]);
  }
}

void RowSorter::sort_group(const Probe& probe, const Probe::RoutedDim& routed, int microbatch,
                           const std::vector<int>& group, std::vector<Tensor>& pieces) const {
  const Probe& routing = mesh_.probes[routed.routing_probe];
  const Arriving& chosen =
      arriving_.at({routed.routing_probe, routing.per_microbatch ? microbatch : 0});
  const Slots slots(routing, chosen.of_rank, mesh_.mesh, group[0]);
  const int dim = routed.dim;
  const int64_t length = probe.type.shape[dim];
  const Tensor whole =
      Tensor::allocate({probe.type.dtype, with_dim(pieces[group[0]].shape(), dim, length)});
  for (const int rank : group) {
    for (int64_t at = 0; const int64_t row : slots.rows_on(rank, routed))
      copy_elements(pieces[rank].narrow(dim, {at++, 1}), whole.narrow(dim, {row, 1}));
  }
  for (const int rank : group) {
    const Segments own = piece_segments(length, probe.placement.cuts[dim], mesh_.mesh, rank);
    pieces[rank] = whole.narrow(dim, own.empty() ? Interval{} : own[0]);
  }
}

}  // namespace shardcheck
