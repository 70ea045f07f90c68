#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/mesh/mesh.hpp"
#include "core/tensor/reduction.hpp"
#include "core/tensor/shape.hpp"

namespace shardcheck {

/// One axis's cut of a dim. With several `blocks`, the dim is first divided into that many, and a
/// rank holds its chunk of each. `mirrored` counts the chunks of every second block from the end.
struct Cut {
  int axis = 0;
  int blocks = 1;
  bool mirrored = false;

  /// The rows of a `dispatch` are cut where data says. Each axis that cuts them is a *routed* cut:
  /// a rank has the rows of its own tokens along it, or with `by_expert` those of its own experts.
  /// A dim's routed cuts come and go together, and it has no others. Only the compiler sees them.
  bool by_expert = false;
  int routing = -1;  ///< The node::Route.
  int64_t rows = 0;  ///< Of each rank's piece, whose last rows are padding.

  bool is_routed() const { return routing >= 0; }
  bool is_plain() const { return blocks == 1 && !is_routed(); }
  auto operator<=>(const Cut&) const = default;
};

/// The cuts of one dim. Each cuts the piece that those before it left.
using Cuts = std::vector<Cut>;

inline bool is_routed(const Cuts& cuts) { return !cuts.empty() && cuts[0].is_routed(); }

struct Partial {
  int axis = 0;
  Reduction op = Reduction::sum;

  auto operator<=>(const Partial&) const = default;
};

/// How the ranks' pieces make up a whole tensor. An axis that is not mentioned is replicated, and
/// axes of size 1 are never mentioned.
struct Placement {
  std::vector<Cuts> cuts = {};         ///< For each dim.
  std::vector<Partial> partials = {};  ///< In mesh order; the last is reduced first.
  int64_t divisor = 1;                 ///< Pending: the tensor is what the pieces give, over this.

  static Placement replicated(int ndim) { return {std::vector<Cuts>(ndim), {}, 1}; }

  /// The dim that `axis` cuts, or -1.
  int dim_cut_by(int axis) const;
  std::optional<Cut> cut_by(int axis) const;
  std::optional<Reduction> partial_on(int axis) const;
  bool is_replicated_on(int axis) const { return dim_cut_by(axis) < 0 && !partial_on(axis); }
  Axes cut_axes() const;
  Axes partial_axes() const;

  /// Only the cuts: `partial` becomes `replicate`, and nothing is pending.
  Placement shards() const { return {cuts, {}, 1}; }

  /// The same, but replicated on the axes of its routed cuts.
  Placement unrouted() const;
  bool has_routed_cuts() const;

  void replicate(int axis);
  void make_partial(int axis, Reduction op);

  /// Makes `axis` as it is in `other`; a cut goes after those that its dim already has.
  void adopt(int axis, const Placement& other);

  bool operator==(const Placement&) const = default;
};

std::string_view to_string(Reduction op);
std::optional<Reduction> parse_reduction(std::string_view name);

/// "shard(0)", "partial(sum)", "replicate"
std::string describe_axis(const Placement& placement, int axis);

/// "{dp: shard(0), tp: partial(sum)}", without the replicated axes.
std::string describe(const Placement& placement, const Mesh& mesh);

Axes axes_of(const Cuts& cuts);

/// Whether every rank's piece has the same length.
bool divides_evenly(int64_t size, const Cuts& cuts, const Mesh& mesh);

/// The axes along which pieces differ in shape.
Axes uneven_axes(const Shape& whole, const Placement& placement, const Mesh& mesh);

/// Chunk `index` of `parts` of a dim of length `size`.
Segments chunk_segments(int64_t size, const Cut& cut, int parts, int index);

Segments piece_segments(int64_t size, const Cuts& cuts, const Mesh& mesh, int rank);
int64_t piece_length(int64_t size, const Cuts& cuts, const Mesh& mesh, int rank);
Shape piece_shape(const Shape& whole, const Placement& placement, const Mesh& mesh, int rank);
Region piece_region(const Shape& whole, const Placement& placement, const Mesh& mesh, int rank);

}  // namespace shardcheck
