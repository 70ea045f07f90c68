#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "checker/values/pieces.hpp"
#include "core/program/backend.hpp"

namespace shardcheck {

/// One training step's probed tensors, whole, by key.
using WholeTensors = std::unordered_map<std::string, Tensor>;

/// A probe's key, with the microbatch where the reference has its own.
std::string key_of(const Probe& probe, int microbatch);

/// Keeps what one rank reports.
class Collector final : public Sink {
 public:
  explicit Collector(const MeshProgram& program) : program_(program) {}

  void observe(int probe, int microbatch, int /*rank*/, const Tensor& piece) override {
    tensors[key_of(program_.probes[probe], microbatch)] = piece;
  }

  WholeTensors tensors;

 private:
  const MeshProgram& program_;
};

/// One tensor of the mesh, held against the reference.
struct Comparison {
  const Probe* probe = nullptr;
  int microbatch = 0;
  Pieces pieces = {};

  Tensor whole_expected = {};  ///< The reference's own tensor, if it has one.
  Tensor expected = {};  ///< What the pieces should make. Null if only replicas can be checked.
  Distance distance = {};
  std::vector<double> replica_gaps = {};  ///< For each axis.

  bool has_wrong_shape() const { return expected && expected.shape() != probe->type.shape; }
  double largest_gap() const;
};

/// Compares the mesh's tensors with the reference's as they appear, and lets go of both.
class Comparer final : public Sink {
 public:
  using Judge = std::function<void(Comparison)>;

  Comparer(const MeshProgram& mesh, const MeshProgram& reference, WholeTensors expected,
           Judge judge);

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
  Judge judge_;
  std::map<std::pair<int, int>, Arriving> arriving_;
  std::map<std::string, Arriving> sums_;
  std::unordered_set<std::string> met_;
  double seconds_ = 0;
};

/// The rows of the whole batch's tensor that one microbatch has, as a region of its flat view.
Shape flat_batch_shape(const Probe& probe, int64_t count);
Region flat_batch_region(const Probe& probe, int microbatch, int64_t count);

}  // namespace shardcheck
