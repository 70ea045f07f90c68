#include "checker/values/comparer.hpp"

#include "core/elements.hpp"
#include "core/error.hpp"
#include "core/stopwatch.hpp"

namespace shardcheck {
namespace {

// Null if the microbatch's tensor is not those rows.
Tensor rows_of(const Tensor& whole, const Watch& watch, int microbatch) {
  const int64_t rows = total_length((*watch.rows)[microbatch]);
  if (whole.count() == 0 || whole.count() / watch.batch * rows != watch.type.count()) return {};
  const Tensor flat = dense_in_shape(whole, flat_batch_shape(watch, whole.count()));
  return dense_in_shape(take_region(flat, flat_batch_region(watch, microbatch, whole.count())),
                        watch.type.shape);
}

}  // namespace

std::string key_of(const Watch& watch, int microbatch) {
  return watch.per_microbatch && watch.part == Watch::Part::whole
             ? text("{} of microbatch {}", watch.key(), microbatch)
             : watch.key();
}

Shape flat_batch_shape(const Watch& watch, int64_t count) {
  return {watch.outer, watch.batch, count / (watch.outer * watch.batch)};
}

Region flat_batch_region(const Watch& watch, int microbatch, int64_t count) {
  Region region = whole_region(flat_batch_shape(watch, count));
  region[1] = (*watch.rows)[microbatch];
  return region;
}

double Comparison::largest_gap() const {
  double gap = 0;
  for (const double one : replica_gaps) gap = worse(gap, one);
  return gap;
}

Comparer::Comparer(const MeshProgram& mesh, const MeshProgram& reference, WholeTensors expected,
                   Judge judge)
    : mesh_(mesh),
      reference_(reference),
      expected_(std::move(expected)),
      judge_(std::move(judge)) {}

void Comparer::observe(int watch, int microbatch, int rank, const Tensor& piece) {
  ensure(bool(piece), "a rank reports a tensor that it does not hold");
  const auto [entry, is_new] = arriving_.try_emplace({watch, microbatch});
  Arriving& arriving = entry->second;
  if (is_new)
    arriving = {{&mesh_.mesh, std::vector<Tensor>(mesh_.mesh.rank_count())},
                mesh_.watches[watch].holder_count(mesh_.mesh)};
  arriving.pieces.of_rank[rank] = piece;
  if (--arriving.missing > 0) return;
  const Stopwatch stopwatch;
  compare(mesh_.watches[watch], microbatch, std::move(arriving_.extract(entry).mapped().pieces));
  seconds_ += stopwatch.seconds();
}

void Comparer::add_summand(const Watch& watch, Pieces& pieces, bool& is_last) {
  const auto [entry, is_new] = sums_.try_emplace(watch.key(), Arriving{pieces, mesh_.microbatches});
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

void Comparer::compare(const Watch& watch, int microbatch, Pieces pieces) {
  bool is_last = !watch.per_microbatch || watch.part == Watch::Part::whole;
  if (watch.part == Watch::Part::summand) {
    add_summand(watch, pieces, is_last);
    if (!is_last) return;
  }
  const std::string key = key_of(watch, microbatch);
  Comparison comparison{&watch, microbatch, std::move(pieces)};
  met_.insert(key);
  if (const auto found = expected_.find(key); found != expected_.end()) {
    comparison.whole_expected = is_last ? std::exchange(found->second, {}) : found->second;
  }
  if (watch.part != Watch::Part::unknown) {
    if (!comparison.whole_expected) {
      // Where no gradient reaches, it is zeros.
      ensure(watch.is_gradient(), "the reference lacks a tensor of the mesh");
      comparison.expected = constant_tensor(watch.type, 0);
    } else {
      comparison.expected = watch.part == Watch::Part::rows
                                ? rows_of(comparison.whole_expected, watch, microbatch)
                                : comparison.whole_expected;
    }
  }
  measure(std::move(comparison));
}

void Comparer::measure(Comparison comparison) {
  const Placement& placement = comparison.watch->placement;
  const Pieces& pieces = comparison.pieces;
  comparison.replica_gaps.resize(mesh_.mesh.axis_count());
  for (const int axis : mesh_.mesh.long_axes()) {
    if (placement.is_replicated_on(axis))
      comparison.replica_gaps[axis] = pieces.replica_gap(axis, placement);
  }
  if (!comparison.expected) {
    comparison.distance.magnitude =
        magnitude(pieces.assembled({DType::float64, comparison.watch->type.shape}, placement));
  } else if (!comparison.has_wrong_shape()) {
    comparison.distance = pieces.distance_from(comparison.expected, placement);
    if (comparison.watch->part == Watch::Part::rows && comparison.whole_expected)
      comparison.distance.magnitude = magnitude(comparison.whole_expected);
  }
  judge_(std::move(comparison));
}

void Comparer::finish() {
  ensure(arriving_.empty(), "a rank did not report a tensor");
  // With a body for each microbatch, some may give a share no gradient.
  for (const Watch& watch : mesh_.watches) {
    if (watch.part != Watch::Part::summand || !sums_.contains(watch.key())) continue;
    Arriving& sum = sums_.at(watch.key());
    sum.missing = 1;
    Pieces zeros = sum.pieces;
    for (Tensor& piece : zeros.of_rank) piece = piece ? constant_tensor(piece.type(), 0) : piece;
    compare(watch, 0, std::move(zeros));
  }
  for (const Watch& watch : reference_.watches) {
    for (int microbatch = 0; microbatch < (watch.per_microbatch ? reference_.microbatches : 1);
         ++microbatch) {
      const auto found = expected_.find(key_of(watch, microbatch));
      if (found == expected_.end() || !watch.is_gradient() || !met_.insert(found->first).second)
        continue;
      const std::vector<Tensor> zeros(mesh_.mesh.rank_count(),
                                      constant_tensor(found->second.type(), 0));
      measure({&watch, microbatch, {&mesh_.mesh, zeros}, found->second, found->second});
    }
  }
}

}  // namespace shardcheck
