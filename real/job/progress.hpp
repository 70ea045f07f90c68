#pragma once

#include <map>

#include "core/base/finding.hpp"
#include "core/comm/record/record.hpp"

namespace shardcheck::real {

/// Where each rank of a job is, and so whom the others are waiting for.
class Progress {
 public:
  explicit Progress(int size) : ranks_(size) {}

  /// The rank has been given a command. `task` completes "it was ...".
  void begin(int rank, std::string task);
  void entered(int rank, const RecordedCall& call);
  void left(int rank) { ranks_[rank].pending.clear(); }
  void done(int rank);

  bool is_idle() const;

  /// The ranks at the end of the chains of waits: they wait for nobody, yet do not go on.
  std::vector<int> laggards() const;

  /// A `hang` that blames `ranks`, of which `what` is said, as in "has died".
  Finding blame(const std::vector<int>& ranks, const std::string& what) const;

  /// A line for each place at which some ranks are.
  std::string whereabouts() const;

 private:
  // A collective's group, or a transfer's -1, sender and receiver.
  using Queue = std::vector<int>;

  struct Pending {
    RecordedCall call;
    Queue queue;
    int64_t number = 0;  ///< In its queue, from 1.
  };

  struct Rank {
    std::string task;  ///< Empty when idle.
    std::vector<Pending> pending;
    std::map<Queue, int64_t> calls_made;
  };

  std::vector<int> awaited_by(int rank) const;
  std::string place_of(int rank) const;

  std::vector<Rank> ranks_;
};

}  // namespace shardcheck::real
