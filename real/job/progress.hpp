#pragma once

#include <map>
#include <optional>

#include "core/base/finding.hpp"
#include "core/comm/record/record.hpp"
#include "core/comm/trace.hpp"

namespace shardcheck::real {

/// Where each rank of a job is, and so whom the others are waiting for. It keeps a trace of each
/// rank's latest call in each group, which is all that the wait graph needs.
class Progress {
 public:
  explicit Progress(int size) : ranks_(size) {}

  /// The rank has been given a command. `task` completes "it was ...".
  void begin(int rank, std::string task);
  void entered(int rank, const RecordedCall& call);
  void left(int rank);
  void done(int rank);

  bool is_idle() const;

  /// The ranks at the end of the chains of waits: they wait for nobody, yet do not go on.
  std::vector<int> laggards() const;

  /// A `hang` that blames `ranks`, of which `what` is said, as in "has died".
  Finding blame(const std::vector<int>& ranks, const std::string& what) const;

  /// A line for each place at which some ranks are.
  std::vector<std::string> whereabouts() const;

 private:
  struct Rank {
    std::string task;                         ///< Empty when idle.
    std::optional<RecordedCall> latest_call;  ///< Unless it has left that.
    /// The group of each call that it has entered and not left, and its own number there.
    std::vector<std::pair<size_t, size_t>> open_calls;
  };

  size_t group_of(int rank, const RecordedCall& call);
  std::string place_of(int rank) const;

  std::vector<Rank> ranks_;
  Trace trace_{.source = TraceSource::live_ranks};
  std::map<std::pair<bool, std::vector<int>>, size_t> groups_;  // By `is_channel` and ranks.
};

}  // namespace shardcheck::real
