#pragma once

#include <map>
#include <optional>

#include "checker/values/pieces.hpp"
#include "core/program/probe.hpp"

namespace shardcheck {

/// The ranks' pieces of one tensor, held against what they should make and against each other. They
/// may come from a run or from a record. It only measures: the Judge says whether they are right.
///
/// For `x` placed {dp: shard(0)} on a mesh of dp=2 tp=2, ranks 0 and 2 are held against the two
/// halves of `expected`, which gives `distance`; ranks 1 and 3 are held against ranks 0 and 2,
/// which gives the replica gap along tp.
struct Comparison {
  /// A run's pieces are always regular. A record may lack some ranks' or have wrong shapes.
  enum class Layout : uint8_t { regular, irregular, misfit };

  const Probe* probe = nullptr;
  int microbatch = 0;
  Pieces pieces = {};
  TensorId reference_id = {};
  Tensor whole_expected = {};  ///< The reference's tensor of that id, if it has one.
  Tensor expected = {};  ///< What the pieces should make. Null if only replicas can be checked.
  Layout layout = Layout::regular;
  double stored_rounding = 0;  ///< How far a record says that rounding may have moved it.
  /// The narrowest floating type that it was computed in on either side, if that is known.
  std::optional<DType> precision = {};
  bool has_finer_side = false;  ///< One side is not known to be computed in so narrow a type.
  /// It only serves to locate a fault, as an inner module's output does, or is a running statistic.
  bool is_inner = false;
  bool is_of_updated_param = false;  ///< Even if its probe does not say so.

  Leeway leeway = {};  ///< The Judge grants it. The figures below are what exceeds it.
  Distance distance = {};
  std::vector<double> replica_gaps = {};      ///< For each axis, if it is regular.
  std::map<int, double> errors_by_rank = {};  ///< If it is irregular.

  /// Fills in the distance and the gaps of regular pieces.
  void measure();
  /// For irregular ones: holds each piece that is there against its part of `whole`.
  void measure_each_rank(const Tensor& whole);
  /// After `leeway` has changed. The magnitude stays.
  void measure_again();

  /// The first copy that regular pieces make, in float64.
  Tensor assembled() const;

  bool is_update() const { return is_of_updated_param || probe->role == Probe::Role::updated; }
  /// Whether `assembled` and `expected` can be held side by side.
  bool has_whole_pair() const {
    return layout == Layout::regular && expected && !has_wrong_shape();
  }
  bool has_wrong_shape() const { return expected && expected.shape() != probe->type.shape; }
  double largest_gap() const;
  /// The largest of all differences; infinite if shapes differ.
  double error() const;
  bool is_finite() const;
};

}  // namespace shardcheck
