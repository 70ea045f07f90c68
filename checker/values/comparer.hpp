#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "checker/values/comparison.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// One training step's probed tensors, whole.
using WholeTensors = std::map<TensorId, Tensor>;

/// Keeps what one rank reports.
class Collector final : public Sink {
 public:
  explicit Collector(const MeshProgram& program) : program_(program) {}

  void observe(int probe, int microbatch, int /*rank*/, const Tensor& piece) override {
    tensors[program_.probes[probe].reference_id(microbatch)] = piece;
  }

  WholeTensors tensors;

 private:
  const MeshProgram& program_;
};

/// Compares the mesh's tensors with the reference's as they appear, and lets go of both.
class Comparer final : public Sink {
 public:
  using Handler = std::function<void(Comparison)>;

  Comparer(const MeshProgram& mesh, const MeshProgram& reference, WholeTensors expected,
           Handler handler);

  void observe(int probe, int microbatch, int rank, const Tensor& piece) override;

  /// Ends the training step. A gradient that only the reference has is held against zeros.
  void finish();

  double seconds() const { return seconds_; }

 private:
  struct Arriving {
    Pieces pieces;
    int missing = 0;
  };

  void compare(const Probe& probe, int microbatch, Pieces pieces);
  void measure(Comparison comparison);
  void add_summand(const Probe& probe, Pieces& pieces, bool& is_last);

  const MeshProgram& mesh_;
  const MeshProgram& reference_;
  WholeTensors expected_;
  Handler handler_;
  std::map<std::pair<int, int>, Arriving> arriving_;
  std::map<TensorId, Arriving> sums_;
  std::set<TensorId> met_;
  double seconds_ = 0;
};

/// The rows of the whole batch's tensor that one microbatch has, as a region of its flat view.
Shape flat_batch_shape(const Probe& probe, int64_t count);
Region flat_batch_region(const Probe& probe, int microbatch, int64_t count);

}  // namespace shardcheck
