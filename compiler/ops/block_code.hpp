#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/error.hpp"
#include "core/program/program.hpp"

namespace shardcheck {

/// A block's code as some ranks run it, over registers of its own.
struct RankCode {
  std::vector<TensorType> registers;
  std::vector<bool> within_fused_kernel;
  std::vector<Instruction> forward;
  std::vector<Instruction> backward;

  /// For each operand of the block: the register of its piece, and that of its gradient. They may
  /// be `no_register`, and may stop short of the operands that only other ranks use.
  std::vector<int> pieces;
  std::vector<int> gradients;
  int value = no_register;
  int entering_gradient = no_register;

  bool operator==(const RankCode&) const = default;
};

/// A `local` block, read for every rank.
struct BlockCode {
  struct Operand {
    Placement seen;
    Placement gradient_claim;
    Probe share_probe;
    bool gets_gradient = false;
    bool gradient_misfits = false;  ///< Its pieces do not fit the claim, so it is given as zeros.
  };

  std::vector<Operand> operands;
  Placement out;
  /// Its pieces do not fit `out`, or a rank's code has failed. Then it also has no backward.
  bool gives_zeros = false;
  std::vector<Probe> inner_probes;  ///< An Observe in the code has its probe's number in this list.

  /// The code differs only along `axes`. `variant_at` has an entry for each member of such a group.
  Axes axes;
  std::vector<int> variant_at;
  std::vector<RankCode> variants;

  std::optional<InputError> backward_refusal;  ///< It matters only if a gradient reaches the block.

  int variant(const Mesh& mesh, int rank) const {
    return variant_at[mesh.index_in_group(rank, axes)];
  }
};

}  // namespace shardcheck
