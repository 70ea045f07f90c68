#pragma once

#include "checker/values/comparer.hpp"
#include "compiler/compile.hpp"

namespace shardcheck {

/// The float64 reference's tensors, rounded to a float32 spec's own types. They are nearer the
/// truth than a float32 reference's, so a mesh that agrees with them needs no such run.
class NarrowedReference {
 public:
  /// Whether the run in the spec's own types, `compiled`, is long enough to be worth sparing, and
  /// needs its reference for nothing else.
  static bool suits(const Spec& spec, const Compiled& compiled);

  explicit NarrowedReference(const MeshProgram& reference);

  /// Give it each comparison of the float64 run, which then lets go of the wider tensor.
  void add(const Comparison& comparison);

  /// What it will hold at most.
  double bytes() const { return bytes_; }

  WholeTensors take() { return std::move(tensors_); }

 private:
  double bytes_;
  std::map<TensorId, DType> types_;
  WholeTensors tensors_;
};

}  // namespace shardcheck
