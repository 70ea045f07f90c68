#pragma once

#include <map>

#include "core/program/backend.hpp"

namespace shardcheck {

/// Stands between a mesh and the sink of one training step. Which rows of a `dispatch` a rank holds
/// depends on data. This works that out from the ranks' own choices of experts, and hands the sink
/// the plain pieces that the probe's placement describes. Other tensors pass as they are.
///
/// If rank 0's tokens go to experts [1, 0] and rank 1's to [0, 0], the whole tensor's rows are the
/// tokens 1, 2, 3, 0. With an expert each, rank 0 hands in three rows and rank 1 one, both with
/// padding. The sink gets two rows from each.
class RowSorter final : public Sink {
 public:
  RowSorter(const MeshProgram& mesh, Sink& sink) : mesh_(mesh), sink_(sink) {}

  void observe(int probe, int microbatch, int rank, const Tensor& piece) override;

 private:
  struct Arriving {
    std::vector<Tensor> of_rank;
    int count = 0;
  };

  void sort_group(const Probe& probe, const Probe::RoutedDim& routed, int microbatch,
                  const std::vector<int>& group, std::vector<Tensor>& pieces) const;

  const MeshProgram& mesh_;
  Sink& sink_;
  std::map<std::pair<int, int>, Arriving> arriving_;  // By probe and microbatch.
};

}  // namespace shardcheck
