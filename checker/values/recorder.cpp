#include "checker/values/recorder.hpp"

#include <algorithm>

namespace shardcheck {

// A block's share of a gradient is judged before the gradient.
int64_t recorded_order(const Probe& probe) {
  return 2 * probe.order + (probe.role == Probe::Role::share ? 0 : 1);
}

Recorder::Recorder(const MeshProgram& mesh) : mesh_(mesh), logger_(mesh), record_{mesh.mesh} {
  for (const Probe& probe : mesh.probes) probe_sources_.push_back(source_of(probe.location));
}

void Recorder::begin_step(const std::vector<DataSource>& sources, const std::vector<Tensor>& data) {
  ++step_;
  for (int rank = 0; rank < mesh_.mesh.rank_count(); ++rank) record_.ranks[rank].steps = step_ + 1;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (step_ > 0 && !sources[i].is_input) continue;
    RecordedPiece piece{{sources[i].name}, data[i], step_};
    piece.whole = data[i].shape();
    piece.placement = Placement::replicated(data[i].ndim());
    piece.order = int64_t(i) - int64_t(sources.size());
    piece.source = source_of(sources[i].location);
    record_.ranks[0].pieces.push_back(std::move(piece));
  }
}

void Recorder::observe(int probe, int microbatch, int rank, const Tensor& piece) {
  const Probe& probed = mesh_.probes[probe];
  RecordedPiece kept{.id = probed.id(),
                     .values = piece,
                     .step = step_,
                     .updated = probed.role == Probe::Role::updated};
  if (probed.per_microbatch) kept.id.microbatch = microbatch;
  kept.whole = probed.type.shape;
  kept.placement = probed.placement;
  kept.order = recorded_order(probed);
  kept.source = probe_sources_[probe];
  record_.ranks[rank].pieces.push_back(std::move(kept));
}

void Recorder::set_rounding(const Probe& probe, double rounding) {
  double& largest = roundings_[probe.id()];
  largest = std::max(largest, rounding);
}

void Recorder::end_step(const Run& run) {
  for (auto& [rank, own] : record_.ranks) {
    const std::vector<RecordedCall>* issued = run.issued_calls(rank);
    auto sized = run.sized_calls(rank).begin();
    for (const RecordedCall& call : issued ? *issued : logger_.planned(rank, step_)) {
      own.calls.push_back(call);
      if (call.terms.has_sizes_from_data) own.calls.back().terms = *sized++;
    }
    for (auto piece = own.pieces.rbegin(); piece != own.pieces.rend() && piece->step == step_;
         ++piece) {
      TensorId of_any_microbatch = piece->id;
      of_any_microbatch.microbatch.reset();
      const auto found = roundings_.find(of_any_microbatch);
      if (found != roundings_.end()) piece->rounding = found->second;
    }
  }
  roundings_.clear();
}

void Recorder::finish() {
  for (auto& [rank, own] : record_.ranks) own.end.how = RankEnd::How::finished;
}

}  // namespace shardcheck
