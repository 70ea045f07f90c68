#include "checker/values/comparer.hpp"

#include "core/base/error.hpp"
#include "core/base/stopwatch.hpp"
#include "core/tensor/elements.hpp"

namespace shardcheck {
namespace {

// Null if the microbatch's tensor is not those rows.
Tensor rows_of(const Tensor& whole, const Probe& probe, int microbatch) {
  const int64_t rows = total_length((*probe.rows)[microbatch]);
  if (whole.count() == 0 || whole.count() / probe.batch * rows != probe.type.count()) return {};
  const Tensor flat = dense_in_shape(whole, flat_batch_shape(probe, whole.count()));
  return dense_in_shape(take_region(flat, flat_batch_region(probe, microbatch, whole.count())),
                        probe.type.shape);
}

}  // namespace

Shape flat_batch_shape(const Probe& probe, int64_t count) {
  return {probe.outer, probe.batch, count / (probe.outer * probe.batch)};
}

Region flat_batch_region(const Probe& probe, int microbatch, int64_t count) {
  Region region = whole_region(flat_batch_shape(probe, count));
  region[1] = (*probe.rows)[microbatch];
  return region;
}

Comparer::Comparer(const MeshProgram& mesh, const MeshProgram& reference, WholeTensors expected,
                   Handler handler)
    : mesh_(mesh),
      reference_(reference),
      expected_(std::move(expected)),
      handler_(std::move(handler)) {}

void Comparer::observe(int probe, int microbatch, int rank, const Tensor& piece) {
  ensure(bool(piece), "a rank reports a tensor that it does not hold");
  const auto [entry, is_new] = arriving_.try_emplace({probe, microbatch});
  Arriving& arriving = entry->second;
  if (is_new)
    arriving = {{&mesh_.mesh, std::vector<Tensor>(mesh_.mesh.rank_count())},
                mesh_.probes[probe].holder_count(mesh_.mesh)};
  arriving.pieces.of_rank[rank] = piece;
  if (--arriving.missing > 0) return;
  const Stopwatch stopwatch;
  compare(mesh_.probes[probe], microbatch, std::move(arriving_.extract(entry).mapped().pieces));
  seconds_ += stopwatch.seconds();
}

void Comparer::add_summand(const Probe& probe, Pieces& pieces, bool& is_last) {
  const auto [entry, is_new] = sums_.try_emplace(probe.id(), Arriving{pieces, mesh_.microbatches});
  std::vector<Tensor>& sums = entry->second.pieces.of_rank;
  std::map<std::pair<const void*, const void*>, Tensor> shared;
  const std::vector<Tensor> so_far = sums;
  for (size_t rank = 0; !is_new && rank < sums.size(); ++rank) {
    if (!so_far[rank]) continue;
    Tensor& sum = shared[{so_far[rank].identity(), pieces.of_rank[rank].identity()}];
    if (!sum) sum = merged(Function::add, so_far[rank], pieces.of_rank[rank]);
    sums[rank] = sum;
  }
  is_last = --entry->second.missing == 0;
  if (is_last) pieces = std::move(sums_.extract(entry).mapped().pieces);
}

void Comparer::compare(const Probe& probe, int microbatch, Pieces pieces) {
  bool is_last = !probe.per_microbatch || probe.part == Probe::Part::same;
  if (probe.part == Probe::Part::summand) {
    add_summand(probe, pieces, is_last);
    if (!is_last) return;
  }
  const TensorId key = probe.reference_id(microbatch);
  Comparison comparison{&probe, microbatch, std::move(pieces)};
  comparison.reference_id = key;
  met_.insert(key);
  if (const auto found = expected_.find(key); found != expected_.end()) {
    comparison.whole_expected = is_last ? std::exchange(found->second, {}) : found->second;
  }
  if (probe.part != Probe::Part::unknown) {
    if (!comparison.whole_expected) {
      // Where no gradient reaches, it is zeros.
      ensure(probe.is_gradient(), "the reference lacks a tensor of the mesh");
      comparison.expected = constant_tensor(probe.type, 0);
    } else {
      comparison.expected = probe.part == Probe::Part::rows
                                ? rows_of(comparison.whole_expected, probe, microbatch)
                                : comparison.whole_expected;
    }
  }
  measure(std::move(comparison));
}

void Comparer::measure(Comparison comparison) {
  comparison.measure();
  // Some rows are held to the rounding of the whole batch's tensor.
  if (comparison.probe->part == Probe::Part::rows && comparison.expected &&
      comparison.whole_expected && !comparison.has_wrong_shape())
    comparison.distance.magnitude = magnitude(comparison.whole_expected);
  handler_(std::move(comparison));
}

void Comparer::finish() {
  ensure(arriving_.empty(), "a rank did not report a tensor");
  // With a body for each microbatch, some may give a share no gradient.
  for (const Probe& probe : mesh_.probes) {
    if (probe.part != Probe::Part::summand || !sums_.contains(probe.id())) continue;
    Arriving& sum = sums_.at(probe.id());
    sum.missing = 1;
    Pieces zeros = sum.pieces;
    for (Tensor& piece : zeros.of_rank) piece = piece ? constant_tensor(piece.type(), 0) : piece;
    compare(probe, 0, std::move(zeros));
  }
  for (const Probe& probe : reference_.probes) {
    for (int microbatch = 0; microbatch < (probe.per_microbatch ? reference_.microbatches : 1);
         ++microbatch) {
      const auto found = expected_.find(probe.reference_id(microbatch));
      if (found == expected_.end() || !probe.is_gradient() || !met_.insert(found->first).second)
        continue;
      const std::vector<Tensor> zeros(mesh_.mesh.rank_count(),
                                      constant_tensor(found->second.type(), 0));
      measure({.probe = &probe,
               .microbatch = microbatch,
               .pieces = {&mesh_.mesh, zeros},
               .reference_id = found->first,
               .whole_expected = found->second,
               .expected = found->second});
    }
  }
}

}  // namespace shardcheck
