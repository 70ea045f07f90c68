#pragma once

#include <optional>
#include <vector>

#include "sim/fusion/program_uses.hpp"

namespace shardcheck {

/// The instructions of one `softmax(where(mask, q kT, -inf)) v`, and of its gradients.
struct AttentionPattern {
  static constexpr int absent = -1;

  // Registers. The last two are those that the backward pass reads.
  int q = absent;
  int k = absent;
  int mask = absent;
  int v = absent;
  int d_out = absent;

  // The products whose results the rest of the program reads.
  int out = absent;
  int d_q = absent;
  int d_k = absent;
  int d_v = absent;

  std::vector<int> inner = {};  ///< Nothing else reads their results.
};

/// The attention whose weights instruction `number` makes, if it is one in every detail.
std::optional<AttentionPattern> match_attention(const ProgramUses& uses, int number);

}  // namespace shardcheck
