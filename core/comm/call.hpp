#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/comm/kinds.hpp"
#include "core/mesh/mesh.hpp"
#include "core/ops/scalar.hpp"
#include "core/tensor/shape.hpp"

namespace shardcheck {

/// A call that communicates. Every kind but `recv` and `barrier` has one operand of data. All have
/// a result: `send` gives its operand, as does `reduce` off its root, and `barrier` a scalar zero.
struct Call {
  Collective kind = Collective::all_reduce;
  Axes axes = {};
  std::vector<int> among = {};  ///< If not empty, only these members of the group over `axes`.
  Reduction op = Reduction::sum;

  /// reduce_scatter and all_to_all cut the operand along `split_dim`, a part for each member.
  /// all_gather and all_to_all join a part from each along the result's `concat_dim`. The parts are
  /// as `torch.chunk` makes them, unless their sizes are given.
  int split_dim = 0;
  int concat_dim = 0;
  // They are rare, and as Shapes would make every instruction a third larger.
  std::vector<int64_t> split_sizes = {};
  std::vector<int64_t> concat_sizes = {};

  /// Set for an all_to_all whose sizes come from data. Two more operands then hold the sizes to
  /// send and to receive, along one dim. Its operand and result are as long as the sizes may ever
  /// add up to, and the result's other rows are zeros. A plan counts this many rows as travelling.
  std::optional<int64_t> planned_rows = {};

  int peer = 0;  ///< A number in the group: the root, the other end, or how far `shift` moves.

  /// This call and the next start together and end together, as between ncclGroupStart and
  /// ncclGroupEnd. Grouped collectives of one kind are a bucket, and count as one op.
  bool grouped_with_next = false;
  int stream = 0;
  bool written = false;  ///< By the user, rather than inserted.

  int group_size(const Mesh& mesh) const;

  /// The global ranks of `rank`'s group, in the group's order.
  std::vector<int> members(const Mesh& mesh, int rank) const;

  /// Member `index`'s part of the operand along `split_dim`, and of the result along `concat_dim`.
  Interval split_part(const Shape& operand, int members, int index) const;
  Interval concat_part(const Shape& result, int members, int index) const;

  bool operator==(const Call&) const = default;
};

}  // namespace shardcheck
