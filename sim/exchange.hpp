#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/comm/mesh_groups.hpp"
#include "core/comm/pairing.hpp"
#include "core/program/executor.hpp"

namespace shardcheck {

using Ranks = SmallVector<int>;

/// Carries the calls of simulated ranks, in memory. The calls are known to match, but for sizes
/// that come from data: where those differ, it throws UnequalSizes.
class Exchange {
 public:
  Exchange(const MeshProgram& programs, const std::vector<Origin>& origins, Device& device)
      : programs_(programs),
        origins_(origins),
        device_(device),
        pending_(programs.mesh.rank_count()),
        groups_(programs.mesh) {}

  /// Makes the call that each of `ranks` has come to. Returns the ranks that may go on.
  Ranks make_calls(const Ranks& ranks, std::span<Executor> executors);

  /// As Run::sized_calls, since the last `begin_step`.
  std::span<const CallTerms> sized_calls(int rank) const { return pending_[rank].sized_calls; }
  void begin_step();

 private:
  struct Pending {
    SmallVector<Message> messages;
    size_t unmatched = 0;
    std::vector<CallTerms> sized_calls;
  };

  struct Outcome {
    SmallVector<Tensor> operands;  // Kept alive, since their addresses are the key.
    SmallVector<Tensor> results;
  };

  Message& message_of(const Arrival& arrival);
  void match_sizes(std::span<const Arrival> matching);
  void deliver(std::span<Arrival> matching, Ranks& released);

  const MeshProgram& programs_;
  const std::vector<Origin>& origins_;
  Device& device_;
  std::vector<Pending> pending_;
  MeshGroups groups_;
  Pairing pairing_;
  int step_ = -1;
  std::unordered_map<const Instruction*, CallTerms> terms_;
  std::map<SmallVector<const void*>, Outcome> outcomes_;  // Groups that bring the same share one.
};

}  // namespace shardcheck
