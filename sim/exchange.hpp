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

/// Carries the calls of simulated ranks, in memory. The calls are known to match.
class Exchange {
 public:
  Exchange(const MeshProgram& programs, Device& device)
      : programs_(programs),
        device_(device),
        pending_(programs.mesh.rank_count()),
        groups_(programs.mesh) {}

  /// Makes the call that each of `ranks` has come to. Returns the ranks that may go on.
  Ranks make_calls(const Ranks& ranks, std::span<Executor> executors);

 private:
  struct Pending {
    SmallVector<Message> messages;
    size_t unmatched = 0;
  };

  struct Outcome {
    SmallVector<Tensor> operands;  // Kept alive, since their addresses are the key.
    SmallVector<Tensor> results;
  };

  Message& message_of(const Arrival& arrival);
  void deliver(std::span<Arrival> matching, Ranks& released);

  const MeshProgram& programs_;
  Device& device_;
  std::vector<Pending> pending_;
  MeshGroups groups_;
  Pairing pairing_;
  std::unordered_map<const Instruction*, CallTerms> terms_;
  std::map<SmallVector<const void*>, Outcome> outcomes_;  // Groups that bring the same share one.
};

}  // namespace shardcheck
